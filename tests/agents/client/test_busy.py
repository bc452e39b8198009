"""A message that comes while a run is going on."""

import asyncio

import psycopg
import pytest

from stepwell import InvalidInput
from stepwell.agents import Agent, Context, ConversationBusy, Message, Reply, RunFailed, ToolCall
from stepwell.testing import ScriptedModel
from tests.agents.scripts import calling, echo, outline
from tests.support.waiting import until

CLAIM_AS_THEY_FALL_DUE = """
    create function fall_due_now() returns trigger language plpgsql
    as $$ begin new.run_at := new.started_at; return new; end $$;
    create trigger fall_due_now before update of started_at on live_jobs
    for each row execute function fall_due_now()
"""


class Desk:
    """Its first run stays in a tool until `go` is set. It answers with all that it was asked."""

    def __init__(self, app):
        self.working, self.go, self.interrupted = (asyncio.Event() for _ in range(3))
        self.agent = Agent(app, "desk", model=ScriptedModel(self.script))
        self.agent.tool(self.work)

    def script(self, messages):
        if len(messages) == 1:
            return Reply(tool_calls=[ToolCall("work", {})])
        return " ".join(message.text for message in messages if message.role == "user")

    async def work(self) -> str:
        self.working.set()
        try:
            await self.go.wait()
        except asyncio.CancelledError:
            self.interrupted.set()
            raise
        return "worked"

    async def busy(self, **options):
        run = await self.agent.start("one", conversation_id="c", **options)
        await until(self.working.is_set)
        return run


@pytest.fixture
async def desk(app):
    desk = Desk(app)
    async with app.running():
        yield desk


async def outputs(*runs):
    return [(await run.result(timeout=30)).output for run in runs]


async def test_a_queued_message_gets_an_answer_of_its_own(desk):
    first = await desk.busy()
    second = await desk.agent.send("c", "two")
    assert (await second.info()).state == "queued"
    desk.go.set()
    assert await outputs(first, second) == ["one", "one two"]


async def test_a_steering_message_is_seen_by_the_next_turn_with_those_before_it(desk):
    first = await desk.busy()
    second = await desk.agent.send("c", "two")
    third = await desk.agent.send("c", "three", if_busy="steer")
    desk.go.set()

    assert await outputs(first, second, third) == ["one two three"] * 3
    assert outline(await desk.agent.messages("c"))[2:] == [
        ("tool", "worked"),
        ("user", "two"),
        ("user", "three"),
        ("assistant", "one two three"),
    ]
    info = await first.info()
    assert (info.state, info.continued_by) == ("continued", second.id)
    assert (await first.result()).turns == 2
    endings = [event.state async for event in first.events() if event.type == "run_ended"]
    assert endings == ["continued", "continued", "completed"]


async def test_a_turn_that_is_claimed_the_instant_it_falls_due_still_gives_way(desk, sql):
    first = await desk.busy()
    sql(CLAIM_AS_THEY_FALL_DUE)
    second = await desk.agent.send("c", "two", if_busy="steer")
    desk.go.set()

    assert await outputs(first, second) == ["one two"] * 2
    assert (await first.info()).state == "continued"


async def test_a_steering_message_that_is_cancelled_leaves_the_run_alone(desk):
    first = await desk.busy()
    await (await desk.agent.send("c", "two", if_busy="steer")).cancel()
    desk.go.set()
    assert await outputs(first) == ["one"]


async def test_an_interrupting_message_cancels_the_run(desk):
    first = await desk.busy()
    second = await desk.agent.send("c", "two", if_busy="interrupt")
    assert await outputs(second) == ["one two"]
    await until(desk.interrupted.is_set)
    with pytest.raises(RunFailed, match="interrupted by a new message"):
        await first.result()


async def test_a_rejected_message_leaves_nothing_and_spares_the_callers_transaction(desk, url):
    first = await desk.busy(key="k")
    async with await psycopg.AsyncConnection.connect(url) as conn:
        with pytest.raises(ConversationBusy):
            await desk.agent.send("c", "two", if_busy="reject", conn=conn)
        await conn.execute("select 1")
    assert await desk.agent.send("c", "one", if_busy="reject", key="k") == first
    desk.go.set()
    await first.result(timeout=30)
    assert await outputs(await desk.agent.send("c", "three", if_busy="reject")) == ["one three"]


async def test_a_repeated_interruption_does_not_cancel_its_own_run(app):
    agent = Desk(app).agent
    await agent.start("one", conversation_id="c")
    runs = [await agent.send("c", "two", if_busy="interrupt", key="k") for _ in range(2)]
    async with app.running():
        assert await outputs(*runs) == ["one two"] * 2


async def test_an_unknown_choice_is_refused(app):
    with pytest.raises(InvalidInput, match="steer"):
        await Desk(app).agent.send("c", "two", if_busy="stear")


async def test_every_job_of_a_conversation_is_in_its_partition(desk, sql):
    first = await desk.busy(partition="acme")
    second = await desk.agent.send("c", "two")
    desk.go.set()
    await outputs(first, second)
    assert sql.column("select partition from jobs") == ["acme"] * 4
    with pytest.raises(InvalidInput, match="another partition"):
        await desk.agent.start("three", conversation_id="c", partition="globex")


@pytest.mark.parametrize("tool", ["approved", "helper", "completing", "abandoned"])
@pytest.mark.slow
async def test_calls_that_meet_an_open_send_hold_up_no_other_conversation(app, url, sql, tool):
    calls = calling(*[(tool, {"request": "do"})] * 15)  # More than the pool has connections.
    model = ScriptedModel(lambda messages: (calls if messages[-1].text == "go" else echo)(messages))
    agent, options = Agent(app, "shop", model=model), {"queue": "tools", "max_attempts": 1}
    agent.delegate_to(Agent(app, "helper", model=model), **options)
    for name in ("approved", "abandoned"):
        agent.tool(name=name, approval=True, **options)(lambda request: "done")

    @agent.tool(**options)
    async def completing(ctx: Context, request: str) -> str:
        return (await ctx.complete([Message.user(request)])).text

    async with app.running(None if tool == "abandoned" else ["agents"]):
        await agent.start("go", conversation_id="c")
        await until(
            lambda: sql.states().get("waiting" if tool == "abandoned" else "available") == 15
        )
    if tool == "abandoned":
        for job_id in sql.column("select job_id from approvals"):
            await app.jobs.cancel(job_id)

    async with await psycopg.AsyncConnection.connect(url) as conn:
        sequel = await agent.send("c", "stop", if_busy="steer", conn=conn)
        async with app.running():
            await until(lambda: sql("select from pg_locks where not granted"))
            async with asyncio.timeout(10):
                assert (await (await agent.start("hi")).result()).output == "You said: hi"
            await conn.commit()
            assert (await sequel.result(timeout=30)).output == "You said: stop"

    (result,) = {each.text for each in await agent.messages("c") if each.role == "tool"}
    expected = {"completing": "You said: do", "abandoned": "cancelled on request"}
    assert expected.get(tool, "the user sent a new message") in result


@pytest.mark.slow
@pytest.mark.parametrize("level", ["read committed", "repeatable read"])
async def test_a_tool_whose_transaction_interrupts_its_own_run_fails_once(app, level):
    agent, calls = Agent(app, "a", model=ScriptedModel(calling(("stop", {})))), []

    @agent.tool
    async def stop(ctx: Context) -> str:
        calls.append(ctx.attempt)
        conn = await ctx.transaction()
        await conn.execute(f"set transaction isolation level {level}")
        await agent.send(ctx.conversation_id, "stop", if_busy="interrupt", conn=conn)
        return "stopped"

    async with app.running():
        run = await agent.start("go")
        assert "the tool failed" in (await run.result(30)).output

    (job,) = await app.jobs.list(state="discarded")
    assert "own transaction cancelled the job" in job.errors[-1].message
    assert calls == [1]
