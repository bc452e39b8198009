"""Jobs that hold what the jobs that they wait for need."""

import asyncio

import pytest

from stepwell import Job
from stepwell.agents import Agent, Context, Finish
from stepwell.runtime.node import stalls
from stepwell.runtime.transactions import pool
from stepwell.testing import ScriptedModel
from tests.agents.scripts import calling
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(pool, "SECONDS_TO_WARN", 0.1)
    monkeypatch.setattr(pool, "SECONDS_TO_WAIT", 0.3)
    monkeypatch.setattr(stalls, "SECONDS_OF_STALL", 0.3)


async def test_a_wait_for_a_connection_ends_and_names_its_cause(app, writer, caplog):
    child, held, go_on = writer(), asyncio.Barrier(2), asyncio.Event()
    plain = not asyncio.iscoroutinefunction(child.function)

    @app.worker
    async def parent(job: Job) -> str:
        await (asyncio.to_thread(job.transaction_sync) if plain else job.transaction())
        await held.wait()
        ended = await app.jobs.wait((await child.enqueue()).id)
        await go_on.wait()
        return ended.errors[0].message

    async with app.running() as node:
        refs = await app.enqueue_many([parent.new()] * 2)
        await until(lambda: app.jobs.count(state="discarded"))
        assert "transaction_pool" in node.health().warnings["transactions"]
        await until(lambda: len(app.jobs.list_sync(state="discarded")) == 2)
        go_on.set()
        for ref in refs:
            result = (await app.jobs.wait(ref.id, timeout=30)).result
            assert "all 2 connections of transaction_pool are held" in result
        assert "transactions" not in node.health().warnings
        assert (await app.jobs.wait((await child.enqueue()).id, timeout=30)).state == "completed"

    assert "a job is waiting for a connection" in caplog.text


async def test_a_queue_that_makes_no_progress_says_so(make_app, caplog):
    app, go_on = make_app(queues={"default": 2, "alone": 1}), asyncio.Event()

    @app.worker
    async def waits(job: Job) -> None:
        await go_on.wait()

    async with app.running() as node:
        await app.enqueue_many([waits.new().options(queue="alone"), *[waits.new()] * 3])
        warning = await until(lambda: node.health().warnings.get("progress"))
        go_on.set()
        await until(lambda: "progress" not in node.health().warnings)

    assert warning.startswith('queue "default" has jobs waiting, but none of the 2 in its slots')
    assert "alone" not in warning
    assert caplog.text.count("has jobs waiting") == 1


async def test_tools_and_steps_get_ten_minutes_unless_they_say_otherwise(app, sql):
    agent = Agent(app, "shop", model=ScriptedModel(calling(("usual", {}), ("endless", {}))))

    @agent.tool
    async def usual() -> None: ...

    @agent.tool(timeout=None)
    async def endless() -> None: ...

    @agent.step(on="answer")
    async def check(ctx: Context) -> Finish:
        return Finish()

    async with app.running():
        await (await agent.start("go")).result(timeout=30)

    assert dict(sql("select worker, timeout from finished_jobs where worker ~ 'tool|step'")) == {
        "shop.tool.usual": 600,
        "shop.tool.endless": None,
        "shop.step.check": 600,
    }
