"""What a job leaves on its connection, and whose fault it is when the session ends."""

import logging
from contextlib import suppress

import psycopg
import pytest
from psycopg.rows import dict_row
from psycopg.types.string import TextLoader

from stepwell import App, Job
from stepwell.queue.db.connection import has_input
from tests.runtime.transactions.running import run
from tests.support.pgbouncer import pgbouncer
from tests.support.waiting import until

__all__ = ["pgbouncer"]

LITTER = """
set app.tenant = 'acme'; set search_path = nowhere; set statement_timeout = '1h';
set session characteristics as transaction isolation level serializable;
set role pg_database_owner;
create temp table litter (); prepare litter as select; declare litter cursor with hold for select;
listen litter; select pg_advisory_lock(7)
"""
FOUND = """
select coalesce(current_setting('app.tenant', true), ''), current_setting('search_path'),
    current_setting('statement_timeout'), current_setting('transaction_isolation'), current_user,
    to_regclass('pg_temp.litter'), (select count(*) from pg_prepared_statements),
    (select count(*) from pg_cursors where name = 'litter'),
    (select count(*) from pg_listening_channels()),
    (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()),
    pg_backend_pid()
"""


@pytest.fixture(params=["direct", pytest.param("pooled", marks=pytest.mark.slow)])
def make_routed(request, url, schema):
    """Makes an app whose jobs' transactions all get the same server session."""

    def make():
        if request.param == "direct":
            return App(url, schema=schema, transaction_pool=1)
        pooled = request.getfixturevalue("pgbouncer")(default_pool_size=1).url
        return App(pooled, schema=schema, transaction_pool=1, notify=False, poll=0.1)

    return make


@pytest.mark.parametrize("fails", [False, True])
async def test_the_next_job_finds_nothing(make_routed, configure, fails):
    configure("statement_timeout", "77s")
    app, found, kept = make_routed(), [], []

    @app.worker(max_attempts=1)
    async def litters(job: Job) -> None:
        conn = await job.transaction()
        found.append(await (await conn.execute(FOUND)).fetchone())
        await conn.execute(LITTER)
        conn.row_factory = dict_row
        conn.adapters.register_loader("int8", TextLoader)
        kept.append(conn)
        assert not fails

    async with app.running():
        for _ in range(2):
            job = await app.jobs.wait((await litters.enqueue()).id, timeout=30)
            assert job.state == ("discarded" if fails else "completed")
        with pytest.raises(psycopg.OperationalError, match="closed"):
            await kept[0].execute("select")

    assert found[0] == found[1]
    assert found[0][2] == "77s"


@pytest.mark.parametrize("then", ["returns", "queries", "swallows", "saves"])
async def test_a_session_ended_for_its_slowness_is_the_jobs_failure(make_routed, sql, caplog, then):
    app, paused = make_routed(), []

    @app.worker(max_attempts=2, backoff=lambda attempt, error: paused.append(attempt) or 0)
    async def worker(job: Job) -> None:
        conn = await job.transaction()
        [(pid,)] = await (await conn.execute("select pg_backend_pid()")).fetchall()
        await conn.execute("set idle_in_transaction_session_timeout = 1")
        await until(lambda: not sql("select from pg_stat_activity where pid = %s", pid))
        if then == "saves":
            await until(lambda: has_input(conn))
            async with conn.transaction():
                pass
        for _ in range(0 if then == "returns" else 2):
            with suppress(psycopg.Error if then == "swallows" else ()):
                await conn.execute("select")

    job = await run(app, worker)

    assert (job.state, paused) == ("discarded", [1])
    assert [error.type for error in job.errors] == ["IdleInTransactionSessionTimeout"] * 2
    assert "rescued" not in caplog.text


async def test_a_session_that_is_cut_off_is_a_rescue_and_is_logged_as_one(app, writer, sql, caplog):
    sql("create sequence tries")
    cut_once = "select pg_terminate_backend(pg_backend_pid()) where nextval('tries') = 1"

    job = await run(app, writer(cut_once))

    assert job.state == "completed"
    assert [error.type for error in job.errors] == ["Rescued"]
    [record] = [each for each in caplog.records if each.levelno >= logging.WARNING]
    assert "lost its transaction, and is rescued: terminating connection" in record.getMessage()


async def test_a_read_only_spell_costs_no_attempt(app, sql, schema, configure, caplog):
    sql("create table written ()")

    @app.worker(max_attempts=1)
    async def writes(job: Job) -> None:
        configure("default_transaction_read_only", "on")
        await (await job.transaction()).execute(f"insert into {schema}.written default values")

    async with app.running():
        ref = await writes.enqueue()
        await until(lambda: "PostgreSQL is read-only" in caplog.text)
        configure("default_transaction_read_only", "off")
        job = await app.jobs.wait(ref.id, timeout=30)

    assert (job.state, job.errors) == ("completed", [])


@pytest.mark.superuser
async def test_the_finish_needs_nothing_of_the_jobs_user_or_encoding(app, writer):
    settings = "set session authorization pg_monitor; set client_encoding = 'LATIN1'"

    assert (await run(app, writer(settings, ending=lambda: "完了"))).result == "完了"
