"""What ties between jobs cost, in pages and rows read, while no dead row can be removed."""

import pytest

from stepwell import Batch, Retention
from stepwell.queue.storage import prune
from tests.queue.flows.by_hand import fork, start, upstream_of
from tests.support.hand import completed, work

pytestmark = pytest.mark.usefixtures("old_snapshot")

TOUCHED = """
select relname from pg_class
where relnamespace = current_schema()::regnamespace and pg_stat_get_xact_blocks_fetched(oid) > 0
  and relname ~ 'countdowns|join|workflow|dependencies|sequences|turns|signals|waits'
"""


def test_a_job_with_no_ties_touches_none_of_their_tables(hand, other):
    start(other, Batch([work(delay=3600)], on_end=work()))
    other.enqueue(work(delay=3600, sequence="k"))
    hand.begin()
    hand.enqueue(work())
    hand.finish(completed(*hand.poll()))
    assert hand.conn.execute(TOUCHED).fetchall() == []
    hand.enqueue(work(sequence="k"))
    assert ("turns",) in hand.conn.execute(TOUCHED).fetchall()


@pytest.mark.slow
@pytest.mark.parametrize("tie", ["fan-in", "sequence"])
def test_a_late_ending_costs_no_more_than_an_early_one(hand, tie):
    if tie == "fan-in":
        start(hand, Batch([work()] * 600, on_success=work()))
    else:
        hand.enqueue(*[work(sequence="k")] * 600)
    pages = []
    for _ in range(500):
        (claim,) = hand.claim(1) or hand.claim(1)
        hand.finish(completed(claim))
        pages.append(hand.buffers)
    assert min(pages[-20:]) <= min(pages[10:30]) + 15, "indexes may gain a level, and no more"


ROWS_READ = """
select sum(pg_stat_get_xact_tuples_fetched(oid)
           + case relkind when 'r' then pg_stat_get_xact_tuples_returned(oid) else 0 end)::bigint
from pg_class where relnamespace = current_schema()::regnamespace
"""


@pytest.mark.slow
async def test_rows_read_for_each_job_of_a_join_are_level(hand):
    def rows_read():
        return hand.conn.execute(ROWS_READ).fetchone()[0]

    async def for_each_of(count):
        # The counters of a transaction stay put while it is open.
        hand.begin()
        before = rows_read()
        then = fork(hand, *[work()] * count)
        for claim in hand.poll(count)[:count]:
            hand.finish(completed(claim, result="1"))
        assert [job.result for job in await upstream_of(hand, then)] == [1] * count
        hand.finish(completed(*hand.poll()))
        hand.conn.execute("update ended_joins set expires_at = '-infinity'")
        assert hand.run(prune.join_results(5000)) == count
        total = rows_read() - before
        hand.conn.execute("commit")
        return total / count

    hand.run(prune.set_retention(Retention(completed=0)))
    few, many = await for_each_of(50), await for_each_of(500)
    assert 3 < many <= few * 1.1
