"""ORM transactions in tools, behind a pooler, and under the database's own settings."""

import asyncio

import psycopg
import pytest

from stepwell.agents import Agent, Context
from stepwell.testing import ScriptedModel
from tests.agents.scripts import calling
from tests.runtime.transactions.orm.writers import (
    BEHIND_POOLER,
    LOCKS,
    ONE_OF_EACH,
    OnDjango,
    Written,
    run_all,
)
from tests.support.waiting import until, until_sync


async def test_a_tool_that_is_retried_writes_once(app, orm, written):
    agent = Agent(app, "shop", model=ScriptedModel(calling(("refund", {}))))

    async def in_task(ctx: Context) -> None:
        session = await ctx.session(orm.maker)
        session.add(Written(job=ctx.attempt))
        await session.commit()
        assert ctx.attempt == 2

    def in_thread(ctx: Context) -> None:
        if orm.kind == "django":
            ctx.atomic()
            OnDjango(ctx.job).write(ctx.attempt)
        else:
            session = ctx.session_sync(orm.maker)
            session.add(Written(job=ctx.attempt))
            session.commit()
        assert ctx.attempt == 2

    agent.tool(name="refund", backoff=lambda *_: 0)(in_task if orm.is_async else in_thread)
    async with app.running():
        await (await agent.start("go")).result(timeout=30)

    assert written() == [2]


async def test_a_transaction_that_idles_too_long_fails_its_job(app, orm, sql, written, configure):
    configure("idle_in_transaction_session_timeout", "200ms")

    def idles(db):
        db.write()
        db.run("select 1")
        until_sync(lambda: not sql(LOCKS))

    job = (await run_all(app, orm.worker(idles)))["idles"]

    assert (job.state, written()) == ("discarded", [])
    assert [error.type for error in job.errors] == ["IdleInTransactionSessionTimeout"]


@pytest.mark.parametrize("orm", ONE_OF_EACH, indirect=True)
async def test_a_read_only_spell_spends_no_attempt(app, orm, written, configure, caplog):
    worker = orm.worker(lambda db: db.write(), "writes")
    ref = await app.enqueue(worker.new().options(delay=60))
    async with app.running():
        configure("default_transaction_read_only", "on")
        await app.jobs.retry(ref.id)
        await until(lambda: "a job's transaction is waiting for the database" in caplog.text)
        configure("default_transaction_read_only", "off")
        job = await app.jobs.wait(ref.id, timeout=30)

    assert (job.state, job.attempt, written()) == ("completed", 1, [ref.id])


@pytest.mark.slow
async def test_behind_a_pooler_the_session_has_the_nodes_name_only_for_the_job(
    app, orm, sql, written, pgbouncer
):
    url = pgbouncer(default_pool_size=1).url
    await asyncio.to_thread(orm.connect_to, url, connect_args=BEHIND_POOLER.get(orm.kind))

    def writes(db):
        db.write()
        return db.run("show application_name")

    jobs = await run_all(app, *(orm.worker(writes, f"writes {n}") for n in range(4)))

    assert all(job.result.startswith("stepwell node ") for job in jobs.values())
    assert written() == [job.id for job in jobs.values()]
    with psycopg.connect(url) as conn:
        assert conn.execute("show application_name").fetchone() == ("",)
