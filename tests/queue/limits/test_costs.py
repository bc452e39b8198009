"""The cost of a claim in turns, in pages touched, however many jobs are held back or dead."""

import pytest

from stepwell import Rate
from stepwell.runtime.dispatch.sweeper import Sweeper
from stepwell.runtime.maintenance.limit_pruner import LimitPruner
from tests.queue.limits.claimer import partitions
from tests.support.hand import work
from tests.support.waiting import until

AMPLE = Rate(10**9, per=3600)


@pytest.fixture(autouse=True)
def _statistics_of_empty_tables(sql):
    for table in ("live_jobs", "wakeups", "tallies"):
        sql(f"alter table {table} set (autovacuum_enabled = false)")
        sql(f"vacuum analyze {table}")


def load(sql, count, partition):
    sql(
        "insert into live_jobs (id, run_at, created_at, max_attempts, priority, queue, worker,"
        " args, partition) select nextval('job_ids'), now(), now(), 20, 5, 'default', 'work',"
        f" '{{}}', {partition} from generate_series(1, %s) n",
        count,
    )


@pytest.mark.parametrize("limit", [{"partition_limit": 1}, {"partition_rate": Rate(1, per=3600)}])
async def test_100000_held_jobs_do_not_stand_in_the_way_of_another_partition(
    app, sql, hand, make_claimer, limit
):
    await app.queues.set_limits("default", **limit)
    claimer = make_claimer()
    load(sql, 100_000, "'a'")
    claimer.sweep()
    assert claimer.hand.buffers < 50
    assert partitions(claimer.poll()) == "a"
    hand.enqueue(work(partition="b"), work())
    assert sorted(partitions(claimer.poll())) == ["-", "b"]
    assert claimer.buffers < 120
    assert claimer.poll() == []
    assert claimer.buffers < 30

    # Nor where one slot is all that there is.
    await app.queues.set_limits("default", global_limit=1, **dict.fromkeys(limit))
    hand.enqueue(work(partition="c"))
    claimer.poll(claimer.running, claiming=False)
    assert sorted(partitions(claimer.poll() + claimer.poll(claimer.running))) == ["a", "c"]
    assert claimer.buffers < 120


@pytest.mark.slow
async def test_a_claim_reads_few_of_many_partitions(app, sql, pool, make_claimer):
    await app.queues.set_limits("default", global_limit=5)
    claimer = make_claimer()
    load(sql, 10_000, "n")
    sweeper = Sweeper(pool, claimer.producers, claimer.claimant, app._core.database.settings)
    sweeper.doubt_wakeups()
    await sweeper.sweep()
    assert len(claimer.poll()) == 5
    assert claimer.buffers < 150

    sql("delete from live_jobs where partition <> '9999'")  # The last of them, by name.
    assert partitions(claimer.poll(claimer.running)) == "9999"


async def test_a_spent_rate_is_pruned_only_once_no_snapshot_keeps_its_versions(
    app, sql, pool, make_claimer
):
    await app.queues.set_limits("default", rate=AMPLE)
    claimer, keeper = make_claimer(), LimitPruner(pool, app._core.database.settings)
    with sql.connect() as holder:
        holder.execute("set transaction isolation level repeatable read")
        holder.execute("select 1")
        sql("set enable_seqscan = off")
        sql("select write_tally(rate_tally('default'), '[]', now()) from generate_series(1, 9000)")
        await keeper.prune()
        claimer.poll()
        assert claimer.buffers < 50

    async def pruned():
        await keeper.prune()
        return not sql.value("select count(*) from tallies")

    await until(pruned)


@pytest.mark.usefixtures("old_snapshot")
@pytest.mark.slow
async def test_a_limited_queue_does_not_slow_down_under_an_old_snapshot(
    app, sql, hand, make_claimer
):
    await app.queues.set_limits(
        "default", global_limit=500, partition_limit=200, rate=AMPLE, partition_rate=AMPLE
    )
    claimer = make_claimer(500)
    sql("set enable_seqscan = off")  # As in the functions that write tallies.
    batch = [work(partition=key) for key in "abc"] + [work()]

    def churn(rounds):
        for _ in range(rounds):
            hand.enqueue(*batch * 120)
            claimer.poll(claimer.poll())
        # As many exchanges would leave them.
        sql(
            "select write_tally(name, value, expires_at) from tallies, generate_series(1, %s)",
            rounds * 200,
        )
        hand.enqueue(*batch)
        assert len(claimer.poll()) == 4
        to_claim = claimer.buffers
        claimer.poll(claimer.running)
        return to_claim, claimer.buffers

    young, old = churn(1), churn(25)
    for before, after in zip(young, old, strict=True):
        assert after <= before + 60, (young, old)
