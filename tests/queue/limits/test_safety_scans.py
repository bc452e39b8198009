"""The scans behind the claims find what they must, and do not read dead rows again and again."""

import asyncio

import pytest

from stepwell.queue.lifecycle import claim
from stepwell.runtime.dispatch.claim_reconciler import ClaimReconciler
from stepwell.runtime.dispatch.sweeper import Sweeper
from tests.support.hand import ids, load, work

pytestmark = pytest.mark.usefixtures("old_snapshot")


class Counting:
    """A runner that adds up the pages that its statements touch."""

    def __init__(self, hand):
        self._hand = hand
        self.buffers = 0

    async def run(self, statement, deadline=None):
        result = self._hand.run(statement)
        self.buffers += self._hand.buffers
        return result


def leave_dead_rows(sql, node, partition=""):
    """As if the node had run 10,000 jobs."""
    before = sql.value("select nextval('job_ids')")
    load(sql, 10_000, due="clock_timestamp()")
    sql(
        "select wake(array_agg((queue, priority, run_at, id, %s)::place), false)"
        " from live_jobs where id > %s",
        partition,
        before,
    )
    sql("update live_jobs set partition = %s where id > %s", partition, before)
    sql("update live_jobs set node = %s, token = 1 where id > %s", node, before)
    sql("delete from live_jobs where id > %s", before)


@pytest.mark.parametrize("partition", [None, "tenant"])
async def test_a_skipped_job_is_found_without_reading_the_dead_rows_after_it_again(
    app, sql, hand, make_claimer, partition
):
    claimer, runner = make_claimer(), Counting(hand)
    sweeper = Sweeper(runner, claimer.producers, claimer.claimant, app._core.database.settings)

    async def cost_of_a_sweep():
        assert claimer.poll() == []
        runner.buffers = 0
        await sweeper.sweep()
        return runner.buffers

    skipped = hand.enqueue(work(partition=partition))
    with sql.connect() as locker:
        locker.execute("select from live_jobs for update")
        leave_dead_rows(sql, claimer.id, partition or "")
        assert await cost_of_a_sweep() > 100
        assert await cost_of_a_sweep() < 10
        assert claimer.poll() == []
        assert claimer.buffers < 80
        locker.rollback()

    await cost_of_a_sweep()
    assert ids(claimer.poll()) == ids(skipped)
    await cost_of_a_sweep()
    assert await cost_of_a_sweep() == 0


def test_the_search_for_orphans_reads_no_dead_row_of_a_registered_node(sql, hand, make_claimer):
    low, high = sorted(make_claimer().id for _ in range(2))
    leave_dead_rows(sql, low)
    leave_dead_rows(sql, high)
    nodes = [low - 1, low, low + 1, high, high + 1]
    jobs = ids(hand.enqueue(*[work()] * 5))
    for job, node in zip(jobs, nodes, strict=True):
        sql("update live_jobs set node = %s, token = 1 where id = %s", node, job)

    assert sorted(ids(hand.run(claim.orphans(10)))) == jobs[::2]
    assert hand.buffers < 30


async def test_the_search_for_strays_grows_rare_until_an_exchange_goes_unanswered(app, hand):
    settings = app._core.database.settings
    executor = type("Idle", (), {"held": {}})
    reconciler = ClaimReconciler(1, settings, Counting(hand), executor, asyncio.Lock())
    reconciler._doubted_at -= 400
    assert await reconciler.release_strays() >= 200
    reconciler.doubt_exchange()
    assert await reconciler.release_strays() < 200
