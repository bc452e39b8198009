import asyncio

import pytest

from stepwell import NotFound
from stepwell.agents import Agent, Context, OpenAIChat, RunFailed
from stepwell.agents.runs import store
from stepwell.testing import ScriptedModel, ScriptedServer
from tests.agents.scripts import assert_each_call_has_one_result, calling, echo, outline
from tests.support.waiting import until


async def assert_cancelled(run):
    with pytest.raises(RunFailed, match="was cancelled") as failure:
        await run.result(timeout=30)
    assert failure.value.reason == "cancelled"


async def test_a_cancel_during_tools_leaves_a_transcript_that_a_provider_accepts(app, sql):
    interrupted = asyncio.Event()
    calls = calling(("work", {"hang": True}), ("work", {"hang": False}), ("work", {"hang": True}))

    with ScriptedServer(lambda m: echo(m) if m[-1].text == "next" else calls(m)) as server:
        agent = Agent(app, "shop", model=OpenAIChat("scripted", base_url=server.base_url))

        @agent.tool
        async def work(hang: bool) -> str:
            try:
                return await asyncio.Event().wait() if hang else "quick"
            except asyncio.CancelledError:
                interrupted.set()
                raise

        async with app.running():
            run = await agent.start("go")
            await until(lambda: sql.states() == {"completed": 2, "executing": 2})
            assert await run.cancel() is True
            assert await run.cancel() is False
            await assert_cancelled(run)
            await until(interrupted.is_set)
            sequel = await agent.send(run.conversation_id, "next")
            assert (await sequel.result(timeout=30)).output == "You said: next"

    assert server.refusals == []
    messages = await agent.messages(run.conversation_id)
    assert_each_call_has_one_result(messages)
    assert [message.is_error for message in messages[2:5]] == [True, False, True]
    assert messages[3].text == "quick"


async def test_a_cancel_begins_the_next_queued_run_and_skips_a_cancelled_one(app, sql):
    async def script(messages):
        return await asyncio.Event().wait() if messages[-1].text == "hang" else echo(messages)

    agent = Agent(app, "shop", model=ScriptedModel(script))
    async with app.running():
        hanging = await agent.start("hang", conversation_id="c")
        unwanted, wanted = [await agent.send("c", text) for text in ("unwanted", "wanted")]
        await until(lambda: sql.states() == {"executing": 1})
        assert await unwanted.cancel()
        assert await hanging.cancel()
        await wanted.result(timeout=30)

    await assert_cancelled(hanging)
    await assert_cancelled(unwanted)
    assert outline(await agent.messages("c")) == [
        ("user", "hang"),
        ("user", "wanted"),
        ("assistant", "You said: wanted"),
    ]


async def test_a_tool_that_outlives_its_run_commits_nothing(app, sql):
    """As when the canceller dies after ending the run, before it has cancelled the jobs."""
    sql("create table refunds (cents int)")
    written, gate = asyncio.Event(), asyncio.Event()
    agent = Agent(app, "shop", model=ScriptedModel(calling(("refund", {}))))

    @agent.tool
    async def refund(ctx: Context) -> str:
        await (await ctx.transaction()).execute(f"insert into {sql.schema}.refunds values (1)")
        written.set()
        await gate.wait()
        return "refunded"

    async with app.running():
        run = await agent.start("go")
        await until(written.is_set)
        await app._core.database.run(store.cancel(run.id, notify=True))
        gate.set()
        await until(lambda: sql.value("select count(*) from live_jobs") == 0)

    assert sql.column("select cents from refunds") == []
    assert sql.column("select state from jobs where worker = 'shop.tool.refund'") == ["cancelled"]
    assert (await agent.messages(run.conversation_id))[-1].is_error


async def test_an_operator_who_cancels_a_turn_ends_its_run(app, sql):
    agent = Agent(app, "shop", model=ScriptedModel(echo))
    run = await agent.start("hi")
    await app.jobs.cancel(sql.value("select id from jobs"))
    async with app.running():
        await assert_cancelled(run)
    with pytest.raises(NotFound):
        await agent.run("no.such").cancel()


async def test_a_call_that_waited_does_not_run_once_its_run_is_cancelled(app, sql):
    ran = []
    agent = Agent(app, "shop", model=ScriptedModel(calling(("pay", {}))))
    agent.tool(name="pay", delay=3600)(lambda: ran.append(1))
    async with app.running():
        run = await agent.start("go")
        (job_id,) = await until(lambda: sql.column("select id from jobs where state = 'scheduled'"))
        await app._core.database.run(store.cancel(run.id, notify=True))
        await app.jobs.retry(job_id)
        assert (await app.jobs.wait(job_id, timeout=30)).state == "cancelled"
    assert ran == []


@pytest.mark.parametrize("how", ["follow-up cancelled", "skipped by middleware"])
@pytest.mark.slow
async def test_a_run_that_lost_its_job_is_ended_and_the_next_begins(make_app, sql, how):
    app = make_app(lease=1)
    agent = Agent(app, "shop", model=ScriptedModel(echo))
    lost = await agent.start("lost")
    sequel = await agent.send(lost.conversation_id, "next")
    if how == "follow-up cancelled":
        assert [await app.jobs.cancel_many(everything=True) for _ in range(2)] == [1, 1]

    @app.around_run
    async def skip(job, call_next):
        return None if job.args.get("run") == lost.id else await call_next()

    async with app.running():
        assert (await sequel.result(timeout=30)).output == "You said: next"
    with pytest.raises(RunFailed, match="one of its jobs was removed"):
        await lost.result()


async def test_a_run_whose_job_or_follow_up_only_waits_is_not_taken_for_lost(app, sql):
    agent = Agent(app, "shop", model=ScriptedModel(echo))
    runs = [await agent.start("hi") for _ in range(3)]
    _, followed, deleted = sql.column("select id from jobs order by id")
    await app.jobs.cancel(followed)
    sql("delete from live_jobs where id = %s", deleted)
    assert await app._core.database.run(store.stranded("shop", idle=0)) == [runs[2].id]
