"""What ties between jobs cost, in pages touched, while no dead row can be removed."""

import pytest

from stepwell import Batch
from tests.queue.flows.by_hand import start
from tests.support.hand import completed, work

pytestmark = pytest.mark.usefixtures("old_snapshot")

TOUCHED = """
select relname from pg_class
where relnamespace = current_schema()::regnamespace and pg_stat_get_xact_blocks_fetched(oid) > 0
  and relname ~ 'countdowns|workflow|dependencies|sequences|turns|signals|waits'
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
