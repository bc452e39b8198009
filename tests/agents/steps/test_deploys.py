"""A deploy may fall between any two steps."""

import asyncio

import pytest

from stepwell import Next
from stepwell.agents import Agent, Context, Finish, Reply, RunFailed, ToolCall
from tests.agents.scripts import calling, echo, open_approvals
from tests.support.waiting import until


def script(messages, request):
    if messages[-1].role == "user":
        return calling(("lookup", {}))(messages)
    return f"{request.instructions} {[tool.name for tool in request.tools]} {messages[-1].text}"


async def run_until_the_tool(make_app, served, sql, conversations=1):
    old = Agent(make_app(), "shop", model=served(script), instructions="old")
    old.tool(name="lookup", queue="tools")(lambda: "old code")
    async with old.app.running(["agents"]):
        runs = [await old.start("hi") for _ in range(conversations)]
        await until(lambda: sql.states().get("completed") == len(runs))
    return runs[0]


async def test_a_run_keeps_its_instructions_and_schemas_but_runs_todays_code(make_app, served, sql):
    run = await run_until_the_tool(make_app, served, sql, conversations=3)
    assert sql.value("select count(*) from setups") == 1

    new = Agent(make_app(), "shop", model=served(script), instructions="new")
    new.tool(name="lookup", queue="tools")(lambda: "new code")
    new.tool(name="extra")(lambda: None)
    async with new.app.running():
        assert (await run.result(timeout=30)).output == "old ['lookup'] new code"
        sequel = await new.send(run.conversation_id, "again")
        assert (await sequel.result(timeout=30)).output == "new ['lookup', 'extra'] new code"


async def test_a_run_that_was_handed_back_keeps_its_instructions_too(make_app, served):
    calls = ["transfer_to_b", "transfer_to_a", "pay"]

    def handing(messages, request):
        made = len(messages) // 2
        return Reply("", [ToolCall(calls[made])]) if made < len(calls) else request.instructions

    def deploy(instructions):
        app = make_app()
        a, b = (Agent(app, name, model=served(handing), instructions=instructions) for name in "ab")
        a.hand_off_to(b)
        b.hand_off_to(a)
        a.tool(name="pay", approval=True)(lambda: "paid")
        return a

    old, new = deploy("old"), deploy("new")
    async with old.app.running():
        run = await old.start("hi")
        (approval,) = await open_approvals(old, 1)
    async with new.app.running():
        await new.approve(approval.id)
        assert (await run.result(timeout=30)).output == "old"


async def test_a_removed_tool_gives_an_error_result_after_the_grace_period(make_app, served, sql):
    run = await run_until_the_tool(make_app, served, sql)
    app = make_app(queues={"tools": 1})
    Agent(app, "shop", model=served(script), deploy_grace=0.3)
    async with app.running():
        assert "shop.tool.lookup no longer exists" in (await run.result(timeout=30)).output


async def test_a_node_that_lacks_a_tool_leaves_it_to_one_that_has_it(make_app, served, sql):
    run = await run_until_the_tool(make_app, served, sql)
    behind = Agent(make_app(queues={"tools": 1}), "shop", model=served(script))
    ahead = Agent(make_app(), "shop", model=served(script))
    ahead.tool(name="lookup", queue="tools", max_attempts=1)(lambda: "found")
    async with behind.app.running():
        await until(lambda: "scheduled" in sql.states())
    async with ahead.app.running():
        assert (await run.result(timeout=30)).output.endswith("found")


async def test_a_removed_step_fails_its_run(make_app, served, sql):
    old = Agent(make_app(), "shop", model=served(echo))

    @old.step(on="message")
    async def guard(ctx: Context) -> Next:
        return Next(later.new().options(queue="later"))

    later = old.step(name="later")(lambda ctx: Finish("unreached"))
    async with old.app.running():
        run = await old.start("hi")
        await until(lambda: sql.states() == {"completed": 1, "available": 1})

    new = Agent(make_app(queues={"later": 1}), "shop", model=served(echo), deploy_grace=0)
    async with new.app.running():
        with pytest.raises(RunFailed, match=r"shop\.step\.later no longer exists"):
            await run.result(timeout=30)
        queued = await new.send(run.conversation_id, "again")
        assert (await queued.result(timeout=30)).output == "You said: again"


@pytest.mark.slow
async def test_a_tool_is_not_given_up_while_a_busy_node_has_it(make_app, served, sql):
    behind = Agent(make_app(queues={"tools": 1}), "shop", model=served(script), deploy_grace=0)
    ahead = Agent(make_app(queues={"tools": 1}), "shop", model=served(script))
    ahead.tool(name="lookup", queue="tools")(lambda: "found")
    gate = asyncio.Event()

    @ahead.app.worker(queue="tools", priority=0)
    async def hog(job):
        await gate.wait()

    await hog.enqueue()
    run = await run_until_the_tool(make_app, served, sql)
    due = "select run_at from live_jobs where worker like '%lookup'"
    async with ahead.app.running(), behind.app.running():
        seen = set()
        await until(lambda: seen.update(sql.column(due)) or len(seen) > 3)
        gate.set()
        assert (await run.result(timeout=30)).output.endswith("found")


@pytest.mark.parametrize("on", ["message", "answer"])
async def test_a_node_that_lacks_a_check_does_not_skip_it(make_app, served, sql, on):
    new = Agent(make_app(), "shop", model=served(script))
    new.tool(name="lookup", queue="tools")(lambda: "secret")
    new.step(on=on, name="check")(lambda ctx: Finish("checked"))
    old = Agent(make_app(), "shop", model=served(script))
    old.tool(name="lookup", queue="tools")(lambda: "secret")

    run = await new.start("hi")
    if on == "answer":
        async with new.app.running(["agents"]):
            await until(lambda: "completed" in sql.states())
    async with old.app.running():
        await until(lambda: sql("select from live_jobs where worker = 'shop.step.check'"))
    async with new.app.running():
        assert (await run.result(timeout=30)).output == "checked"


async def test_a_guard_that_the_client_lacks_runs_with_its_own_options(make_app, served, sql):
    client, node = (Agent(make_app(), "shop", model=served(echo)) for _ in range(2))
    node.step(on="message", name="guard", queue="guards")(lambda ctx: Finish(ctx.job.queue))
    async with node.app.running():
        assert (await (await client.start("hi")).result(timeout=30)).output == "guards"
