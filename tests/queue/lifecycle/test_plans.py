"""The cost of the hot path, in pages touched, whatever the statistics and the dead rows."""

from datetime import UTC, datetime

import pytest

from tests.support.hand import completed, load, work

SIZES = [40_000, pytest.param(500_000, marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def _no_autovacuum(sql):
    for table in ("live_jobs", "wakeups"):
        sql(f"alter table {table} set (autovacuum_enabled = false)")


def cycle(hand):
    """The pages that it takes to claim five jobs, and to finish them."""
    claims = hand.claim(5)
    to_claim = hand.buffers
    assert len(claims) == 5
    hand.finish(*map(completed, claims[:2]))
    to_finish = hand.buffers
    hand.claim(1, finishing=[completed(claim) for claim in claims[2:]])
    return to_claim, to_finish, hand.buffers


def let_plans_be_cached(hand):
    for _ in range(8):
        hand.enqueue(*[work()] * 6)
        cycle(hand)


@pytest.mark.parametrize("jobs", SIZES)
def test_plans_made_for_an_empty_table_stay_on_their_indexes(sql, hand, jobs):
    sql("vacuum analyze live_jobs, wakeups, finished_jobs")
    let_plans_be_cached(hand)
    load(sql, jobs)
    assert max(cycle(hand)) < 200


@pytest.mark.parametrize("jobs", SIZES)
@pytest.mark.usefixtures("old_snapshot")
def test_plans_made_for_a_bloated_table_stay_on_their_indexes(sql, hand, jobs):
    load(sql, jobs)
    sql("delete from live_jobs")
    sql("vacuum analyze live_jobs")
    hand.claim(1)  # A new node walks the dead rows once.
    let_plans_be_cached(hand)
    load(sql, jobs)
    assert max(cycle(hand)) < 200


@pytest.mark.usefixtures("old_snapshot")
@pytest.mark.slow
def test_claims_and_finishes_do_not_slow_down_under_an_old_snapshot(hand):
    def churn(rounds):
        for _ in range(rounds):
            hand.enqueue(*[work()] * 500)
            hand.claim(1, finishing=[completed(claim) for claim in hand.claim(500)])
        hand.enqueue(*[work()] * 6)
        busy = cycle(hand)
        hand.poll()
        return *busy, hand.buffers

    young, old = churn(2), churn(30)
    for before, after in zip(young, old, strict=True):
        assert after <= before + 40


@pytest.mark.usefixtures("old_snapshot")
def test_looking_for_the_next_due_time_reads_neither_the_past_nor_the_far_future(sql, hand):
    load(sql, 20_000, due="now() - interval '1 hour'")
    load(sql, 20_000, due="now() + interval '1 day'")
    sql("delete from live_jobs")
    hand.poll()
    assert hand.scan.next_due is None
    assert hand.buffers < 100


@pytest.mark.usefixtures("old_snapshot")
def test_a_backdated_job_among_new_ones_causes_no_scan_of_the_time_between(sql, hand):
    load(sql, 20_000, due="now() - interval '1 hour'")
    sql("delete from live_jobs")
    hand.poll()
    hand.enqueue(work(at=datetime(2000, 1, 1, tzinfo=UTC)), work())
    assert len(hand.poll()) == 2
    assert hand.buffers < 100


def test_a_poll_does_not_read_old_wakeups(sql, hand):
    sql("vacuum analyze wakeups")
    hand.poll()
    sql(
        "insert into wakeups (queue, priority, first_at, first_id, last_at, last_id)"
        " select 'default', 5, now(), 1, now(), 1 from generate_series(1, 30000)"
    )
    hand.poll()
    assert hand.buffers < 50
