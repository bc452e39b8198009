import subprocess

import pytest
from psycopg.errors import LockNotAvailable

from stepwell import Job, Retention, Unique
from stepwell.queue.storage import prune
from stepwell.runtime.maintenance.pruner import Pruner
from tests.support.history import add_expired_partition, add_history, attach_all
from tests.support.waiting import until

PARTITIONS = "select name from history_partitions order by starts_at"
WAITING_DUMP = """
    select from pg_stat_activity
    where application_name = 'pg_dump' and wait_event = 'relation' and datname = current_database()
"""


@pytest.fixture
async def pruner(app):
    class Client:
        async def run(self, statement, deadline=None):
            return await app._core.database.run(statement)

    async with app:
        yield Pruner(Client())


def homes(sql):
    return dict(sql("select tableoid::regclass::text, count(*) from finished_jobs group by 1"))


async def pruned(pruner, condition):
    await pruner.prune()
    return condition()


async def test_a_node_prunes_by_default_and_keeps_each_state_for_its_time(make_app, sql):
    app = make_app(retention=Retention(completed=7200))

    @app.worker
    async def quick(job: Job): ...

    add_expired_partition(sql)
    add_history(sql, 3, "-1 s")
    await app.jobs.cancel((await quick.enqueue()).id)
    async with app.running():
        await until(lambda: "finished_jobs_0_900" not in sql.column(PARTITIONS))
        await until(lambda: len(sql(PARTITIONS)) >= 2 and "discarded" not in sql.states())
        await app.jobs.wait((await quick.enqueue()).id, 30)
    assert sql(
        "select state, extract(epoch from expires_at - finished_at) / 3600,"
        " tableoid = 'finished_jobs_default'::regclass from finished_jobs order by state"
    ) == [("cancelled", 7 * 24, True), ("completed", 2, False)]


async def test_partitions_are_few_and_reach_hours_ahead_without_a_gap(app, sql):
    await attach_all(app)
    bounds = sql("select starts_at, ends_at from history_partitions order by 1")
    assert len(bounds) < 36
    assert [end for _, end in bounds[:-1]] == [start for start, _ in bounds[1:]]
    assert bounds[-1][1] > sql.value("select now() + interval '4 hours'")


async def test_a_range_takes_a_few_rows_from_the_default_partition_but_not_many(app, sql):
    add_history(sql, 3, "2 hours")
    add_history(sql, 6000, "3 hours")
    await attach_all(app)
    found = homes(sql)
    assert found.pop("finished_jobs_default") == 6000
    assert list(found.values()) == [3]
    assert sql.value("select max(starts_at) > now() + interval '3 hours' from history_partitions")


async def test_the_default_partition_is_pruned_in_batches(pruner, sql):
    add_history(sql, 12_000, "-1 s")
    add_history(sql, 1, "1 day")
    left = []
    for _ in range(3):
        await pruner.prune()
        left.append(sql.value("select count(*) from finished_jobs"))
    assert left == [7001, 2001, 1]


async def test_a_reader_of_history_stalls_neither_finishes_nor_the_pruner(app, pruner, sql):
    @app.worker
    async def quick(job: Job): ...

    add_expired_partition(sql)
    add_history(sql, 3, "-1 s")
    with sql.connect() as reader:
        reader.execute("select from finished_jobs")
        async with app.running():
            for _ in range(5):
                ref = await quick.enqueue()
                await pruner.prune()
                await app.jobs.wait(ref.id, 30)
        assert sql.states() == {"completed": 5}
        assert sql.column(PARTITIONS) == ["finished_jobs_0_900"]
    await until(lambda: pruned(pruner, lambda: "finished_jobs_0_900" not in sql.column(PARTITIONS)))


@pytest.mark.parametrize("expired", [12_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
@pytest.mark.superuser
async def test_pruning_and_finishes_go_on_during_a_dump(app, url, schema, sql, spans, expired):
    @app.worker
    async def quick(job: Job): ...

    def batches():
        return [span.attributes["stepwell.prune.jobs"] for span in spans.named("prune")]

    async def all_pruned():
        await app.jobs.wait((await quick.enqueue()).id, 30)
        return sum(batches()) == expired

    add_expired_partition(sql)
    add_history(sql, expired, "-1 s")
    programs = sql.value("select setting from pg_config where name = 'BINDIR'")
    command = [f"{programs}/pg_dump", "--data-only", "--schema", schema, url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as dump:
        # With its output unread it stops in mid-table, holding its locks and its snapshot.
        assert any(line.startswith(b"COPY") for line in dump.stdout)
        async with app.running():
            await until(all_pruned, timeout=300)
            assert max(batches()) == 5000
            assert sql.column(PARTITIONS) == ["finished_jobs_0_900"]
        assert sum(b"\tdiscarded\t" in line for line in dump.stdout) == expired
    assert dump.returncode == 0
    async with app.running():
        await until(lambda: "finished_jobs_0_900" not in sql.column(PARTITIONS))
    assert set(sql.states()) == {"completed"}


@pytest.mark.superuser
async def test_a_dump_that_has_yet_to_take_its_locks_loses_no_partition(pruner, url, sql):
    add_expired_partition(sql)
    programs = sql.value("select setting from pg_config where name = 'BINDIR'")
    with sql.connect() as holder:
        holder.execute("lock table live_jobs")
        with subprocess.Popen([f"{programs}/pg_dump", url], stdout=subprocess.DEVNULL) as dump:
            try:
                await until(lambda: sql(WAITING_DUMP))
                with pytest.raises(LockNotAvailable, match="pg_dump"):
                    sql("select drop_partition()")
            finally:
                holder.rollback()
    assert dump.returncode == 0
    await until(lambda: pruned(pruner, lambda: "finished_jobs_0_900" not in sql.column(PARTITIONS)))


@pytest.mark.slow
async def test_under_churn_history_keeps_only_its_last_moments(make_app, sql):
    app = make_app(retention=Retention(completed=1))

    @app.worker
    async def quick(job: Job): ...

    used = set()

    async def two_used_partitions_have_gone():
        refs = await app.enqueue_many([quick.new()] * 20)
        await until(lambda: not sql("select from live_jobs where id = %s", refs[-1].id))
        used.update(homes(sql).keys() - {"finished_jobs_default"})
        partitions = sql.column(PARTITIONS)
        assert len(partitions) < 36
        return len(used.difference(partitions)) >= 2

    async with app.running():
        await until(two_used_partitions_have_gone, timeout=120)
        await until(lambda: "finished_jobs_default" not in homes(sql))
    assert sql.value("select min(id) from jobs") > 20


async def test_a_wakeup_is_kept_from_its_commit_and_not_from_its_insert(app, sql):
    async def prune_between(after, until):
        await app._core.database.run(prune.wakeups(after, until))
        return sql.column("select queue from wakeups order by queue")

    with sql.connect() as conn:
        conn.execute("select enqueue('work', queue => 'slow')")
        sql("select enqueue('work', queue => 'quick')")
        first = await app._core.database.run(prune.current_snapshot())
    second = await app._core.database.run(prune.current_snapshot())
    sql("select enqueue('work', queue => 'new')")
    assert await prune_between(None, first) == ["new", "slow"]
    assert await prune_between(first, second) == ["new"]


async def test_the_pruner_removes_wakeups_once_they_are_old(pruner, sql, monkeypatch):
    sql("select enqueue('work')")
    await pruner.prune()
    assert sql("select from wakeups")
    monkeypatch.setattr(prune, "WAKEUPS_KEPT", 0.01)
    await until(lambda: pruned(pruner, lambda: not sql("select from wakeups")))


async def test_only_the_expired_keys_of_ended_jobs_are_pruned(app, pruner, sql):
    @app.worker
    async def quick(job: Job): ...

    rules = Unique("a", period=1e-6), Unique("b", period=600)
    refs = await app.enqueue_many(quick.new().options(unique=rule) for rule in rules)
    live = await app.enqueue(quick.new().options(unique="c", delay=600))
    async with app.running():
        await until(lambda: sql.states().get("completed") == 2)
    await pruner.prune()
    assert sql.column("select job_id from unique_keys order by 1") == [refs[1].id, live.id]
