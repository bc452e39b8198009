"""The cursor against a model: a plain set of the jobs that wait."""

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from stepwell.queue.lifecycle.cursor import Cursor, Range

# A job is a priority and how far from now it is due.
batches = st.lists(st.tuples(st.integers(0, 2), st.integers(-60, 10)), max_size=6)
# An exchange: time passes, jobs commit before its wake-ups are read or after, and it claims.
exchanges = st.tuples(st.integers(0, 5), batches, batches, st.integers(1, 4))


class Model:
    def __init__(self):
        self.cursor = Cursor()
        self.now = 1000
        self.waiting = set()
        self.unread = []
        self.last_id = 0

    def commit(self, batch):
        jobs = []
        for priority, offset in batch:
            self.last_id += 1
            jobs.append((priority, (self.now + offset, self.last_id)))
        self.waiting.update(jobs)
        for priority in {priority for priority, _ in jobs}:
            times, ids = zip(*(at for level, at in jobs if level == priority), strict=True)
            self.unread.append(Range(priority, (min(times), min(ids)), (max(times), max(ids))))

    def due(self):
        return sorted(job for job in self.waiting if job[1][0] <= self.now)

    def exchange(self, limit, late=()):
        ranges, before = self.cursor.ranges(), self.cursor.positions()
        woken, self.unread = self.unread, []
        claimed = [
            (level, at)
            for priority, first, last in ranges
            for level, at in self.due()
            if level == priority and first <= at <= last
        ][:limit]
        assert claimed == sorted(set(claimed))
        self.waiting -= set(claimed)
        self.commit(late)
        self.cursor.add(woken)
        self.cursor.advance(self.now, claimed[-1] if len(claimed) == limit else None)
        assert all(self.cursor.positions()[level] >= at for level, at in before.items())


@seed(1)
@settings(max_examples=200, deadline=None, database=None)
@given(st.lists(exchanges, max_size=12))
@pytest.mark.slow
def test_no_job_is_missed_and_nothing_is_left_to_scan_again(steps):
    model = Model()
    for elapsed, early, late, limit in steps:
        model.now += elapsed
        model.commit(early)
        model.exchange(limit, late)
    model.exchange(1000)
    model.exchange(1000)
    assert model.due() == []
    assert [each.first for each in model.cursor.ranges()] == [(model.now + 1, 0)] * 10


def test_scattered_wakeups_are_joined_into_few_ranges_that_cover_them_all():
    model = Model()
    model.exchange(1)
    for age in range(1, 200):
        model.commit([(5, -3 * age)])
    model.exchange(1000)
    assert len(model.cursor.ranges()) <= 10 + 32
    model.exchange(1000)
    assert model.due() == []
