"""A role's timeouts cut none of stepwell's statements short, and stay in force for others."""

import asyncio

import psycopg
import pytest

from stepwell import App, DatabaseUnavailable, NewJob
from stepwell.queue.db import connection
from stepwell.queue.db.connector import Connector
from stepwell.queue.db.statement import Schema, Statement, nothing
from tests.support.waiting import until

pytestmark = pytest.mark.slow

VACUUM = Statement("vacuum {schema}.live_jobs", {}, nothing)
OUTLASTED_THE_TIMEOUT = """
    select pid from pg_stat_activity where datname = current_database()
    and wait_event_type = 'Lock' and query_start < now() - interval '0.6 s'
"""


@pytest.fixture
def pooled(pgbouncer, sql):
    """A pooler with a single server session, which another client is therefore sure to get."""
    database = sql.value("select current_database()")
    sql(f"alter role current_user in database {database} set statement_timeout = '300ms'")
    url = pgbouncer(default_pool_size=1).url
    yield url
    with psycopg.connect(url) as bystander:
        assert bystander.execute("show statement_timeout").fetchall() == [("300ms",)]


async def vacuum(url, schema, seconds):
    async with await connection.connect(Connector(url)) as conn:
        await connection.execute_utility(conn, Schema(schema), VACUUM, seconds)
        return True


@pytest.mark.parametrize("work", ["vacuum", "migrate", "enqueue"])
async def test_a_long_statement_ends_well(pooled, schema, sql, work):
    app = App(pooled, schema=schema)
    works = {
        "vacuum": lambda: vacuum(pooled, schema, 30),
        "migrate": App(pooled, schema="another").migrate,
        "enqueue": lambda: app.enqueue(NewJob.named("work")),
    }
    with sql.connect() as holder:
        holder.execute("set statement_timeout = 0; lock table live_jobs")
        holder.execute("select pg_advisory_xact_lock(hashtextextended('stepwell another', 0))")
        task = asyncio.create_task(works[work]())
        await until(lambda: task.done() or sql(OUTLASTED_THE_TIMEOUT))
    assert await task


async def test_a_vacuum_that_is_cut_off_leaves_nothing_behind(pooled, schema, sql):
    with sql.connect() as holder:
        holder.execute("lock table live_jobs")
        with pytest.raises(DatabaseUnavailable, match="no answer in 1 s"):
            await vacuum(pooled, schema, 1)
        await until(lambda: not sql(OUTLASTED_THE_TIMEOUT))


async def test_a_vacuum_that_fails_says_why(pooled):
    with pytest.raises(psycopg.errors.InvalidSchemaName):
        await vacuum(pooled, "missing", 30)
