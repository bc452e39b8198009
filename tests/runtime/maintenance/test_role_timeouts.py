"""The timeouts that a role has for its application's queries do not cancel the maintenance."""

import asyncio

import pytest

from stepwell import App
from stepwell.queue.db.connector import Connector
from stepwell.queue.storage.vacuum_tasks import VacuumTask
from stepwell.runtime.maintenance.vacuumer import Vacuumer
from tests.support.history import add_history
from tests.support.waiting import until

LONG_WAIT = """
    select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'
    and query ~ %s and query_start < now() - interval '0.6 s'
"""
TIMEOUTS = """
    select name from pg_settings where name in (
        'statement_timeout', 'lock_timeout', 'idle_in_transaction_session_timeout',
        'idle_session_timeout', 'transaction_timeout'
    )
"""


@pytest.fixture
def holder(sql):
    """A connection from before the role had its timeouts."""
    with sql.connect() as conn:
        database = sql.value("select current_database()")
        for name in sql.column(TIMEOUTS):
            sql(f"alter role current_user in database {database} set {name} = '500ms'")
        yield conn


async def test_pruning_outlasts_them(url, schema, sql, holder):
    add_history(sql, 3, "-1 s")
    holder.execute("lock table finished_jobs_default in share mode")
    async with App(url, schema=schema).running():
        await until(lambda: sql(LONG_WAIT, "prune_default_partition"))
        holder.rollback()
        await until(lambda: sql.states() == {})


async def test_a_reindex_outlasts_them(app, sql, holder):
    file_of_index = "select pg_relation_filenode('live_jobs_pkey')"
    before = sql.value(file_of_index)
    holder.execute("lock table live_jobs in share mode")
    vacuumer = Vacuumer(app._core.database, Connector(app.url), app._core.database.schema)
    task = asyncio.create_task(vacuumer._attempt(VacuumTask("reindex", "live_jobs_pkey", True)))
    await until(lambda: task.done() or sql(LONG_WAIT, "^reindex"))
    holder.rollback()
    await task
    assert sql.value(file_of_index) != before
