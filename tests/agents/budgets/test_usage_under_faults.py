"""A run's usage has each call that it shows, once, whatever goes wrong as the call is stored."""

import pytest

from stepwell import App, Snooze
from stepwell.agents import (
    Agent,
    Caps,
    Context,
    Conversations,
    Finish,
    Message,
    Price,
    Reply,
    Usage,
)
from stepwell.testing import ScriptedModel
from tests.support.waiting import until

HI = [Message.user("hi")]
STORING = "finished_ago"
"""A key of each call that a statement stores."""


def model_that_uses(*output_tokens):
    replies = [Reply("ok", usage=Usage(100, tokens)) for tokens in output_tokens]
    return ScriptedModel(lambda messages: replies.pop(0), max_tokens=16)


async def assert_counts(run, *output_tokens):
    info = await run.info()
    assert [step.tokens for step in info.steps if step.tokens] == [(100, n) for n in output_tokens]
    assert info.usage == Usage(100 * len(output_tokens), sum(output_tokens))
    assert sum(step.dollars or 0 for step in info.steps) == (info.dollars or 0)
    return info


@pytest.mark.parametrize("on", ["message", "end"])
@pytest.mark.parametrize("fault", ["swallow_reply", "hold_request"])
async def test_a_call_that_is_stored_with_no_answer_is_counted_once(proxy, schema, sql, fault, on):
    agent = Agent(App(proxy.url, schema=schema), "shop", model=model_that_uses(8))
    trap = getattr(proxy, fault)(STORING)

    @agent.step(on="message")
    async def guard(ctx: Context):
        if on == "message":
            await ctx.complete(HI)
        return Finish("ok")

    @agent.step(on="end")
    async def review(ctx: Context, ended):
        if on == "end":
            await ctx.complete(HI)

    async with agent.app.running():
        await (run := await agent.start("go")).result(timeout=30)
        await until(lambda: not sql("select from live_jobs"))
        await assert_counts(run, 8)
        trap.deliver()
        await until(lambda: trap.answered)
        await assert_counts(run, 8)


@pytest.mark.parametrize("locked", ["select from runs for no key update", "lock model_calls"])
@pytest.mark.parametrize("snoozes", [False, True])
async def test_a_call_that_meets_a_lock_is_counted_once(app, sql, locked, snoozes):
    prices = {"scripted": Price(input=1, output=2)}
    agent, replies = Agent(app, "shop", model=model_that_uses(8), prices=prices), []

    @agent.step(on="message")
    async def guard(ctx: Context):
        if replies:
            return Finish("ok")
        with sql.connect() as other:
            other.execute(locked)
            replies.append(await ctx.complete(HI))
        return Snooze(0) if snoozes else Finish("ok")

    async with app.running():
        result = await (run := await agent.start("go")).result(timeout=30)
    info = await assert_counts(run, 8)
    steps = [(step.kind, step.name, step.model) for step in info.steps]
    assert steps == [("model", "guard", "scripted"), ("turn", "turn", None)]
    assert info.dollars > 0
    assert snoozes or result.usage == Usage(100, 8)


async def test_a_reply_whose_node_loses_its_lease_while_it_is_charged_is_counted(
    proxy, schema, sql
):
    app = App(proxy.url, schema=schema, lease=2)
    agent = Agent(app, "shop", model=model_that_uses(8, 14))
    await Caps(app).set("acme", tokens=10_000)
    charging = proxy.stall(after="", at='"outcome"')
    async with app.running():
        run = await agent.start("go", partition="acme")
        await until(lambda: charging.sprung)
        sql("delete from nodes")
        await run.result(timeout=30)
        proxy.drop_connections()  # The first attempt may still be waiting for its answer.
        await until(lambda: sql("select from model_calls"))
    await assert_counts(run, 8, 14)
    (total,) = await Conversations(app).usage()
    assert (total.calls, total.output_tokens, total.bound_calls) == (2, 22, 0)
