"""Sessions that began while the database was read-only stay so, and must be replaced."""

import asyncio
from contextlib import ExitStack, contextmanager

import psycopg
import pytest

from stepwell import App, NewJob
from tests.support.waiting import until

JOB = NewJob.named("work")
SESSIONS = """
    select pid from pg_stat_activity
    where datname = current_database() and usename = current_user and pid <> pg_backend_pid()
"""


@contextmanager
def read_only(sql):
    name = sql.value("select current_database()")
    sql(f"alter database {name} set default_transaction_read_only = on")
    sql(f"select pg_terminate_backend(pid, 5000) from ({SESSIONS}) others")
    try:
        yield
    finally:
        sql(f"alter database {name} reset default_transaction_read_only")


async def test_no_write_is_refused_after_the_spell(route, schema, sql, call):
    app = App(route, schema=schema)
    with read_only(sql):
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            await call(app, "enqueue", JOB)
        with ExitStack() as stack:  # A pooler keeps these sessions.
            for _ in range(8):
                stack.enter_context(psycopg.connect(route)).execute("select")
        assert await asyncio.gather(*(call(app.jobs, "count") for _ in range(10))) == [0] * 10
    for _ in range(10):
        await call(app, "enqueue", JOB)
    assert sql.states() == {"available": 10}


async def test_a_migration_works_after_the_spell(url, sql, call):
    app = App(url, schema=sql.schema)
    with read_only(sql):
        await call(app.jobs, "count")
    sql(f"drop schema {sql.schema} cascade")
    assert await call(app, "migrate")


@pytest.mark.parametrize("lease", [30, pytest.param(1, marks=pytest.mark.slow)])
async def test_a_node_recovers_by_itself(fleet, route, sql, caplog, lease):
    fleet.board.open()
    async with fleet.running(url=route, lease=lease) as node:
        with read_only(sql):
            await until(lambda: "read-only transaction" in caplog.text)
            await until(lambda: lease > 1 or "lease" in node.health().problems)
        for worker in ("echo", "writes", "writes_plain"):
            fleet.enqueue(worker)
        await until(lambda: sql.states() == {"completed": 3} and node.health().ok)
