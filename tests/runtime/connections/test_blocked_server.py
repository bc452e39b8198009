"""Deadlines and the connection budget, while the server is blocked or silent."""

import asyncio
from contextlib import contextmanager

import pytest
from psycopg.conninfo import make_conninfo

from stepwell import App, DatabaseUnavailable, NewJob
from stepwell.queue.db import connection
from stepwell.queue.db.statement import Statement, scalar
from stepwell.runtime.app import core_of
from stepwell.runtime.node.registration import OWN_CONNECTIONS
from tests.support.postgres import private_cluster
from tests.support.waiting import until

JOB = NewJob.named("work")
BLOCKED = """
    select pid, query_start from pg_stat_activity
    where datname = current_database() and wait_event_type = 'Lock'
"""


@pytest.fixture
def short_deadline(monkeypatch):
    monkeypatch.setattr(connection, "DEADLINE", 0.5)


@contextmanager
def locked(sql, tables="live_jobs"):
    with sql.connect() as conn:
        conn.execute(f"lock table {tables}")
        yield


@pytest.mark.usefixtures("short_deadline")
async def test_a_late_statement_ends_on_the_server_too(route, schema, sql, call):
    app = App(route, schema=schema, pool=1)
    await call(app, "enqueue", JOB)
    with locked(sql):
        for _ in range(2):
            with pytest.raises(DatabaseUnavailable, match=r"no answer in 0\.5 s"):
                await call(app, "enqueue", JOB)
        await until(lambda: not sql(BLOCKED))
    await call(app, "enqueue", JOB)
    assert sql.states() == {"available": 2}


@pytest.mark.usefixtures("short_deadline")
async def test_a_silent_server_ends_a_call_at_its_deadline(proxy, schema, call):
    app = App(proxy.url, schema=schema)
    await asyncio.gather(*(app.jobs.count() for _ in range(10)))
    await call(app, "enqueue", JOB)
    assert len(proxy.links) > 1
    proxy.go_silent()
    with pytest.raises(DatabaseUnavailable, match="no answer"):
        await call(app, "enqueue", JOB)
    proxy.resume()
    assert await call(app.jobs, "count") == 1


@pytest.mark.slow
async def test_a_commit_that_no_standby_confirmed_is_no_success(call, monkeypatch):
    with private_cluster(synchronous_standby_names="absent", synchronous_commit="local") as cluster:
        App(cluster.url).migrate_sync()
        app = App(make_conninfo(cluster.url, options="-c synchronous_commit=on"))
        monkeypatch.setattr(connection, "DEADLINE", 0.5)
        with pytest.raises(DatabaseUnavailable, match="no answer"):
            await call(app, "enqueue", JOB)


async def test_a_statement_ends_when_its_client_has_gone(proxy, schema, sql):
    app = App(proxy.url, schema=schema)
    await app.enqueue(JOB)
    with locked(sql):
        enqueue = asyncio.create_task(app.enqueue(JOB))
        await until(lambda: sql(BLOCKED))
        proxy.refuse()  # No cancel request gets through either.
        with pytest.raises(DatabaseUnavailable):
            await enqueue
        await until(lambda: not sql(BLOCKED))


async def test_a_wait_for_a_connection_ends_and_names_the_pool(make_app, sql, call, monkeypatch):
    app = make_app(pool=1)
    await app.enqueue(JOB)
    pool = next(iter(core_of(app).database._shared.values())).pool
    with locked(sql):
        holder = asyncio.create_task(app.enqueue(JOB))
        await until(lambda: sql(BLOCKED))
        monkeypatch.setattr(pool, "_deadline", 0.1)
        with pytest.raises(DatabaseUnavailable, match=r"all 1 .* client calls.* App\(pool=\)"):
            await call(app, "enqueue", JOB)
    await holder
    assert sql.states() == {"available": 2}


@pytest.mark.usefixtures("short_deadline")
async def test_a_queue_that_moves_may_outlast_the_deadline(make_app):
    slow = Statement("select 1 from pg_sleep(0.05)", {}, scalar)
    database = core_of(make_app(pool=1)).database
    assert await asyncio.gather(*(database.run(slow) for _ in range(20))) == [1] * 20


@pytest.mark.slow
async def test_a_blocked_node_keeps_to_its_budget_and_recovers(fleet, route, sql):
    seen = set()

    def cut_often():
        blocked = sql(f"{BLOCKED} and query_start < now() - interval '0.3 s'")
        assert len(blocked) <= OWN_CONNECTIONS
        seen.update(blocked)
        return len(seen) > OWN_CONNECTIONS + 2

    async with fleet.running(url=route):
        with locked(sql, "nodes, leader, live_jobs, queues"):
            await until(cut_often, timeout=60)
        fleet.enqueue("echo")
        await until(lambda: sql.states() == {"completed": 1})


async def test_a_node_that_stops_leaves_no_blocked_statement(fleet, route, sql, monkeypatch):
    monkeypatch.setattr("stepwell.runtime.node.registration._SECONDS_TO_FLUSH", 0.1)
    monkeypatch.setattr("stepwell.runtime.node.registration._SECONDS_TO_LEAVE", 0.1)
    async with fleet.running(url=route) as node:
        with locked(sql, "nodes, leader"):
            await until(lambda: len(sql(BLOCKED)) > 1)
            await node.stop()
            await until(lambda: not sql(BLOCKED))
