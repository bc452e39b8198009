import asyncio
import secrets

import pytest
from psycopg.conninfo import make_conninfo

from stepwell import App, Job
from stepwell.queue.db.connector import Connector
from stepwell.queue.storage import horizon, vacuum_tasks
from stepwell.runtime.maintenance.vacuumer import Vacuumer
from tests.support.hand import load
from tests.support.postgres import private_cluster
from tests.support.waiting import until

VACUUMS = "select pg_stat_get_vacuum_count('live_jobs'::regclass)"
KEY_BYTES = "select pg_relation_size('live_jobs_pkey')"
INVALID = "select from pg_index where indrelid = 'live_jobs'::regclass and not indisvalid"
REINDEXING = (
    "select pid from pg_stat_activity where query like 'reindex%' and wait_event = 'virtualxid'"
)


@pytest.fixture(scope="module")
def url():
    """Any other test's transaction would hold the horizon, and autovacuum would do the work."""
    with private_cluster(autovacuum="off", fsync="off", max_prepared_transactions=1) as cluster:
        yield cluster.url


@pytest.fixture(autouse=True)
def _low_bounds(monkeypatch):
    monkeypatch.setattr(vacuum_tasks, "DEAD_ROWS", 1000)
    monkeypatch.setattr(vacuum_tasks, "INDEX_BYTES", 200_000)


def vacuumer_of(app):
    return Vacuumer(app._core.database, Connector(app.url), app._core.database.schema)


async def needed(app):
    found = await app._core.database.run(vacuum_tasks.needed(app._core.database.schema))
    return {(task.kind, task.relation) for task in found}


async def churn(app, sql, rows):
    load(sql, rows)
    sql("delete from live_jobs")
    sql.close()  # A session reports its counts when it ends, if not before.

    async def reported():
        return ("vacuum", "live_jobs") in await needed(app)

    await until(reported)


async def tend_until(vacuumer, condition):
    async def tended():
        await vacuumer.tend()
        return condition()

    await until(tended)


@pytest.mark.slow
async def test_the_leader_vacuums_and_then_rebuilds_what_stays_bloated(app, sql):
    await churn(app, sql, 20_000)
    bloated = sql.value(KEY_BYTES)
    async with app.running():
        await until(lambda: sql.value(KEY_BYTES) < bloated / 10)
    assert sql.value(VACUUMS) >= 1


async def test_a_full_index_and_a_few_dead_rows_are_left_alone(app, sql):
    load(sql, 20_000)
    sql("delete from live_jobs where id <= 2000")
    sql.close()
    await until(lambda: sql.value("select pg_stat_get_dead_tuples('live_jobs'::regclass)"))
    assert await needed(app) == set()


async def test_no_vacuum_is_wasted_under_an_old_snapshot(app, sql):
    vacuumer = vacuumer_of(app)
    with sql.connect() as old:
        old.execute("set transaction isolation level repeatable read")
        old.execute("select 1")
        await churn(app, sql, 2000)
        for _ in range(3):
            await vacuumer.tend()
            sql("select pg_current_xact_id()")
        assert sql.value(VACUUMS) == 0
        oldest = (await app._core.database.run(horizon.read())).holders[0]
        assert (oldest.kind, oldest.name) == ("transaction", str(old.info.backend_pid))
    await tend_until(vacuumer, lambda: sql.value(VACUUMS))


async def test_a_prepared_transaction_holds_the_horizon(app, sql):
    sql("begin; select pg_current_xact_id(); prepare transaction 'forgotten'")
    try:
        seen = await app._core.database.run(horizon.read())
    finally:
        sql("rollback prepared 'forgotten'")
    assert [(each.kind, each.name) for each in seen.holders] == [
        ("prepared transaction", "forgotten")
    ]
    assert not seen.has_passed(seen.present + 1)


@pytest.mark.usefixtures("other_leader")
async def test_a_reindex_interrupted_twice_stalls_no_finish_and_leaves_nothing(app, sql):
    @app.worker
    async def quick(job: Job): ...

    await churn(app, sql, 20_000)
    sql("vacuum live_jobs")
    reindex = vacuum_tasks.VacuumTask("reindex", "live_jobs_pkey", owned=True)
    async with app.running():
        for interruption in ("pg_cancel_backend", "pg_terminate_backend"):
            with sql.connect() as writer:
                writer.execute("lock table live_jobs in row exclusive mode")
                rebuilding = asyncio.create_task(vacuumer_of(app)._attempt(reindex))
                [pid] = await until(lambda: sql.column(REINDEXING))
                assert (await app.jobs.wait((await quick.enqueue()).id, 30)).state == "completed"
                sql(f"select {interruption}(%s)", pid)
                await rebuilding
    assert len(sql(INVALID)) == 2
    await tend_until(vacuumer_of(app), lambda: not sql(INVALID) and sql.value(KEY_BYTES) < 50_000)


async def test_a_chore_that_is_cancelled_stops_on_the_server_too(app, sql):
    with sql.connect() as writer:
        writer.execute("lock table live_jobs in row exclusive mode")
        reindex = vacuum_tasks.VacuumTask("reindex", "live_jobs_pkey", owned=True)
        rebuilding = asyncio.create_task(vacuumer_of(app)._attempt(reindex))
        await until(lambda: sql(REINDEXING))
        rebuilding.cancel()
        await asyncio.wait([rebuilding])
        await until(lambda: not sql(REINDEXING))
    assert rebuilding.cancelled()


async def test_a_role_that_owns_nothing_is_told_once(app, url, schema, sql, caplog):
    role = f"guest_{secrets.token_hex(4)}"
    sql(f"create role {role}")
    sql(f"grant usage on schema {schema} to {role}")
    sql(f"grant select on all tables in schema {schema} to {role}")
    await churn(app, sql, 2000)
    async with App(make_conninfo(url, options=f"-c role={role}"), schema=schema) as guest:
        vacuumer = vacuumer_of(guest)
        for _ in range(3):
            await vacuumer.tend()
    [line] = caplog.messages
    assert "does not own" in line
    assert sql.value(VACUUMS) == 0
