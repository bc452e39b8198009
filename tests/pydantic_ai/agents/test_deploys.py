"""A deploy may change a durable agent between any two of its jobs."""

import pydantic_ai
import pytest
from pydantic_ai import FunctionToolset, Tool

from stepwell.agents import Agent, Reply, ToolCall
from stepwell.pydantic_ai import durable
from stepwell.testing import ScriptedModel
from tests.agents.scripts import open_approvals
from tests.pydantic_ai.agents.serving import served
from tests.support.waiting import until

__all__ = ["served"]


def script(messages, request):
    if len(messages) < 4:
        return Reply("", [ToolCall("pay" if len(messages) > 1 else "look", {"n": 1})])
    tools = ", ".join(sorted(tool.name for tool in request.tools))
    return f"{request.instructions.split()[0]} [{tools}] {messages[4].text}"


@pytest.fixture
def deploy(make_app, served):
    """Each deploy has the tool `look`. Calls of all other tools go to the queue "tools"."""
    model = served(script)

    def look(n: int) -> str:
        deploy.looks += 1
        return "seen"

    def deploy(instructions, *tools, listed=(), grace=0.2):
        toolsets = [FunctionToolset(list(listed)).filtered(lambda *_: True)] if listed else []
        theirs = pydantic_ai.Agent(
            model, instructions=instructions, tools=[look, *tools], toolsets=toolsets
        )
        options = {"*": {"queue": "tools"}, "look": {"queue": "agents"}}
        return durable(make_app(), "shop", theirs, tool_options=options, deploy_grace=grace)

    deploy.looks = 0
    return deploy


def pay(n: int) -> str:
    return f"paid {n}"


def pay_with_fee(n: int, fee: int = 2) -> str:
    return f"paid {n + fee}"


def pay_in_cents(cents: int) -> str:
    return f"paid {cents} cents"


async def until_pay_is_queued(agent, sql):
    async with agent.app.running(["agents"]):
        run = await agent.start("Go")
        await until(lambda: sql.value("select count(*) from live_jobs where queue = 'tools'"))
    return run


GONE = "shop.tool.pay no longer exists"
CHANGES = {
    "added": ({"pay": pay, "extra": pay}, "[extra, look, pay] paid 1"),
    "removed": ({}, GONE),
    "renamed": ({"settle": pay}, GONE),
    "a default": ({"pay": pay_with_fee}, "paid 3"),
    "another argument": ({"pay": pay_in_cents}, "cents"),
}


@pytest.mark.slow
@pytest.mark.parametrize("waits", [False, True], ids=["queued", "awaiting approval"])
@pytest.mark.parametrize("change", CHANGES)
async def test_a_run_goes_on_with_todays_tools_and_instructions(deploy, sql, change, waits):
    old = deploy("old", Tool(pay, requires_approval=waits))
    if waits:
        async with old.app.running():
            run = await old.start("Go")
            [approval] = await open_approvals(old, 1)
    else:
        run = await until_pay_is_queued(old, sql)

    tools, told = CHANGES[change]
    new = deploy("new", *(Tool(each, name=name) for name, each in tools.items()))
    async with new.app.running():
        if waits:
            await new.approve(approval.id)
        result = await run.result(timeout=30)
    assert (result.output[:3], result.turns, deploy.looks) == ("new", 3, 1)
    assert told in result.output


async def test_a_deploy_that_requires_approval_binds_a_queued_call(deploy, sql):
    run = await until_pay_is_queued(deploy("old", pay), sql)
    new = deploy("new", Tool(pay, requires_approval=True))
    async with new.app.running():
        [approval] = await open_approvals(new, 1)
        await new.deny(approval.id, "No.")
        assert (await run.result(timeout=30)).output.endswith("No.")


@pytest.mark.slow
@pytest.mark.parametrize("is_listed", [False, True])
async def test_a_node_that_lacks_a_tool_leaves_it_to_one_that_has_it(deploy, sql, is_listed):
    ahead = deploy("new", listed=[pay]) if is_listed else deploy("new", pay)
    behind = deploy("old", grace=60)
    run = await until_pay_is_queued(ahead, sql)
    async with behind.app.running():
        await until(lambda: "scheduled" in sql.states())
        async with ahead.app.running():
            assert (await run.result(timeout=30)).output.endswith("paid 1")


async def test_a_run_of_our_own_agent_goes_on_as_a_durable_one(deploy, make_app, sql):
    old = Agent(make_app(), "shop", model=ScriptedModel(script), instructions="ours")
    old.tool(name="look")(lambda n: "seen")
    old.tool(queue="tools")(pay)
    run = await until_pay_is_queued(old, sql)
    async with deploy("theirs", pay).app.running():
        assert (await run.result(timeout=30)).output == "theirs [look, pay] paid 1"
