"""Calls through `ctx.complete`."""

import asyncio
from contextlib import suppress

import pytest

from stepwell import Snooze
from stepwell.agents import (
    Agent,
    Budget,
    Context,
    Finish,
    Message,
    OverBudget,
    Request,
    ToolError,
)
from stepwell.testing import ScriptedModel
from tests.agents.budgets.billing import Bill, failure_of

HI = [Message.user("hi")]


@pytest.mark.parametrize("budget", [None, Budget(tokens=10_000)])
async def test_usage_outlives_attempts_that_fail_or_snooze(app, budget):
    bill = Bill()
    agent = Agent(app, "shop", model=bill.model(), budget=budget)

    @agent.step(on="message", backoff=lambda *_: 0)
    async def guard(ctx: Context):
        await ctx.complete(HI)
        if len(bill.usages) == 1:
            raise ValueError("once")
        return Snooze(0) if len(bill.usages) == 2 else Finish("ok")

    async with app.running():
        run = await agent.start("go")
        result = await run.result(timeout=30)
    assert (len(bill.usages), result.usage.total_tokens) == (3, bill.tokens)
    spent = await run.spent()
    assert spent.tokens == bill.tokens if budget else spent is None


async def test_usage_outlives_a_tool_whose_writes_are_undone(app):
    bill = Bill(tool="look")
    agent = Agent(app, "shop", model=bill.model(), max_turns=1)

    @agent.tool
    def look(ctx: Context) -> str:
        ctx.transaction_sync().execute("select 1")
        ctx.complete_sync(HI)
        raise ToolError("no")

    async with app.running():
        failure = await failure_of(await agent.start("go"))
    assert (len(bill.usages), failure.usage.total_tokens) == (2, bill.tokens)


async def test_a_step_that_asks_for_ever_fails_its_run_with_no_more_attempts(app, sql):
    bill = Bill()
    agent = Agent(app, "shop", model=bill.model(max_tokens=100), budget=Budget(tokens=1500))

    @agent.step(on="message")
    async def guard(ctx: Context):
        while True:
            await ctx.complete(HI)

    async with app.running():
        failure = await failure_of(await agent.start("go"))
    assert failure.reason == "budget"
    assert 1300 < failure.usage.total_tokens == bill.tokens <= 1500
    assert sql.value("select attempt from jobs where worker = 'shop.start'") == 1


async def test_calls_made_at_once_take_turns_and_a_step_may_catch_the_refusal(app):
    bill = Bill(300)
    agent = Agent(app, "shop", model=bill.model(), budget=Budget(tokens=1000))

    @agent.step(on="message")
    async def fan_out(ctx: Context):
        calls = [ctx.complete(HI, Request(max_tokens=500)) for _ in range(6)]
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        return Finish(sum(isinstance(each, OverBudget) for each in outcomes))

    async with app.running():
        result = await (await agent.start("go")).result(timeout=30)
    assert (result.output, bill.tokens) == (3, 930)


@pytest.mark.slow
async def test_a_call_that_a_step_gave_up_on_is_not_waited_for(app):
    timers = []

    async def script(messages):
        timers[0].reschedule(0)
        await asyncio.Event().wait()

    model = ScriptedModel(script, max_tokens=500)
    agent = Agent(app, "shop", model=model, budget=Budget(tokens=1000))

    @agent.step(on="message")
    async def guard(ctx: Context):
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as timer:
                timers.append(timer)
                await ctx.complete(HI)
        await ctx.complete(HI)

    async with app.running():
        assert (await failure_of(await agent.start("go"))).reason == "budget"
