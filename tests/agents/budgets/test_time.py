import asyncio

import pytest

from stepwell import Snooze
from stepwell.agents import Agent, Budget, Context, ModelError
from stepwell.testing import ScriptedModel
from tests.agents.budgets.billing import failure_of
from tests.agents.scripts import assert_each_call_has_one_result, calling, open_approvals

HOUR = 3600
TIME_IS_UP = ("budget", "the budget's time is up")


async def ending_of(run):
    failure = await failure_of(run)
    return failure.reason, failure.detail


async def test_time_ends_a_call_that_is_under_way(app):
    async def script(messages):
        await asyncio.Event().wait()

    agent = Agent(app, "shop", model=ScriptedModel(script))
    async with app.running():
        assert await ending_of(await agent.start("go", budget=Budget(time=0.3))) == TIME_IS_UP


@pytest.mark.parametrize("status", [429, 503])
async def test_time_ends_a_wait_for_the_provider(app, status):
    def script(messages):
        raise ModelError("slow down", retryable=True, status=status, retry_after=2 * HOUR)

    agent = Agent(app, "shop", model=ScriptedModel(script))
    async with app.running():
        assert await ending_of(await agent.start("go", budget=Budget(time=0.5))) == TIME_IS_UP


@pytest.mark.parametrize("wait", ["approval", "signal", "snooze", "approval of a sub-agent"])
@pytest.mark.slow
async def test_time_ends_what_a_tool_waits_for(app, wait):
    agent = clerk = Agent(app, "clerk", model=ScriptedModel(calling(("refund", {}))))
    if "sub-agent" in wait:
        agent = Agent(app, "lead", model=ScriptedModel(calling(("clerk", {"request": "go"}))))
        agent.delegate_to(clerk)

    @clerk.tool(approval="approval" in wait)
    async def refund(ctx: Context):
        return await ctx.signal("never", timeout=HOUR) if wait == "signal" else Snooze(HOUR)

    async with app.running():
        run = await agent.start("go", budget=Budget(time=1.5))
        assert await ending_of(run) == TIME_IS_UP
        assert await clerk.approvals() == []
    assert_each_call_has_one_result(await agent.messages(run.conversation_id))


async def test_a_call_that_is_approved_too_late_is_not_made(app, sql):
    agent, made = Agent(app, "shop", model=ScriptedModel(calling(("refund", {})))), []

    @agent.tool(approval=True)
    async def refund() -> None:
        made.append(1)

    async with app.running():
        run = await agent.start("go", budget=Budget(time=HOUR))
        (approval,) = await open_approvals(agent, 1)
        sql("update runs set started_at = started_at - interval '1 hour'")
        await agent.approve(approval.id)
        assert await ending_of(run) == TIME_IS_UP
    assert made == []


async def test_a_tool_that_has_begun_keeps_its_result(app, sql):
    agent = Agent(app, "shop", model=ScriptedModel(calling(("refund", {}))))

    @agent.tool
    async def refund() -> str:
        sql("update runs set started_at = started_at - interval '1 hour'")
        return "refunded"

    async with app.running():
        run = await agent.start("go", budget=Budget(time=HOUR))
        assert await ending_of(run) == TIME_IS_UP
    assert (await agent.messages(run.conversation_id))[-1].text == "refunded"


async def test_time_ends_a_step_that_snoozes(app):
    agent = Agent(app, "shop", model=ScriptedModel(calling()))

    @agent.step(on="message")
    async def guard(ctx: Context):
        return Snooze(HOUR)

    async with app.running():
        assert await ending_of(await agent.start("go", budget=Budget(time=0.5))) == TIME_IS_UP
