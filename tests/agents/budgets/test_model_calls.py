"""The model that `ctx.complete` asks, and its calls among the run's steps."""

import asyncio
from decimal import Decimal

import pytest

from stepwell import Next, Rate, Snooze
from stepwell.agents import (
    Agent,
    Budget,
    Compaction,
    Context,
    Conversations,
    Finish,
    Message,
    ModelError,
    Price,
    RateLimited,
    Reply,
    Usage,
)
from stepwell.agents.definition import config
from stepwell.testing import ScriptedModel, ScriptedServer
from tests.agents.budgets.billing import Bill, failure_of
from tests.support.waiting import until

HI = [Message.user("hi")]
PRICES = {"scripted": Price(input=1000, output=2000), "cheap": Price(input=1, output=2)}


def cheap_model(script=lambda messages: Reply("ok", usage=Usage(10, 1)), name="cheap"):
    return ScriptedModel(script, name=name, max_tokens=50)


def outline(info):
    return [(step.kind, step.name, step.model) for step in info.steps]


def assert_adds_up(info):
    assert sum(sum(step.tokens or ()) for step in info.steps) == info.usage.total_tokens > 0
    assert sum(step.dollars or 0 for step in info.steps) == info.dollars > 0


async def ended(agent, text="go", **options):
    async with agent.app.running():
        run = await agent.start(text, **options)
        await run.result(timeout=30)
    return await run.info()


async def test_calls_of_steps_and_tools_are_in_order_and_add_up(app, sql):
    def script(messages, request):
        return Bill(tool="look" if messages[-1].role != "tool" else None).script(messages, request)

    agent, cheap = Agent(app, "shop", model=ScriptedModel(script), prices=PRICES), cheap_model()

    @agent.step(on="message")
    async def guard(ctx: Context):
        await ctx.transaction()  # The note then has the time at which this began.
        await ctx.complete(HI, model=cheap)
        await ctx.complete(HI)
        ctx.append(Message.note("It passed."))
        return Next(agent.turn.new())

    @agent.tool
    def look(ctx: Context) -> str:
        return ctx.complete_sync(HI, model=cheap).text

    @agent.step(on="answer")
    async def check(ctx: Context):
        await ctx.complete(HI, model=cheap)
        return Finish()

    info = await ended(agent)
    assert outline(info) == [
        ("model", "guard", "cheap"),
        ("model", "guard", "scripted"),
        ("step", "note", None),
        ("turn", "turn", None),
        ("tool", "look", None),
        ("model", "look", "cheap"),
        ("turn", "turn", None),
        ("model", "check", "cheap"),
    ]
    assert (info.steps[0].tokens, info.steps[0].dollars) == ((10, 1), Decimal("0.000012"))
    assert_adds_up(info)
    starts = [step.started_at for step in info.steps[:5]]
    assert starts == sorted(starts)
    assert (await Conversations(app).get(info.conversation_id)).runs == [info]
    by_model = "select count(*), sum(usage[1]), sum(dollars) from model_calls where model = 'cheap'"
    assert sql(by_model) == [(3, 30, Decimal("0.000036"))]

    [copy] = (await Conversations(app).get(await agent.fork(info.conversation_id))).runs
    assert [(step.name, step.tokens, step.dollars) for step in copy.steps] == [
        (name, None, None) for name in ("note", "turn", "look", "turn")
    ]
    assert sql.value("select count(*) from model_calls") == 4


async def test_calls_made_at_once_are_in_the_order_in_which_they_began(app, sql):
    async def after_the_other(messages):
        await until(lambda: sql("select from model_calls"))
        return "ok"

    agent = Agent(app, "shop", model=cheap_model())

    @agent.step(on="message")
    async def guard(ctx: Context):
        slow = cheap_model(after_the_other, "slow")
        await asyncio.gather(ctx.complete(HI, model=slow), ctx.complete(HI))
        return Next(agent.turn.new())

    slow, quick, _ = (await ended(agent)).steps
    assert (slow.model, quick.model, quick.dollars) == ("slow", "cheap", None)
    assert slow.finished_at > quick.finished_at
    assert sql.value("select count(*) from model_calls") == 2


async def test_calls_outlive_attempts_that_fail_or_snooze_and_a_lost_one_has_its_charge(app):
    def script(messages):
        calls.append(messages)
        if len(calls) == 3:
            raise ModelError("it broke", retryable=True, status=500)
        return Reply("ok", usage=Usage(len(calls), 1))

    agent, calls = Agent(app, "shop", model=cheap_model(script), prices=PRICES), []

    @agent.step(on="message", backoff=lambda *_: 0)
    async def guard(ctx: Context):
        await ctx.complete(HI)
        if len(calls) == 1:
            raise ValueError("once")
        return Snooze(0) if len(calls) == 2 else Finish("ok")

    info = await ended(agent)
    assert [(step.tokens, step.is_error) for step in info.steps[:4]] == [
        ((1, 1), False),
        ((2, 1), False),
        (None, True),
        ((4, 1), False),
    ]
    assert_adds_up(info)


async def test_a_turn_that_is_paid_for_and_not_kept_is_among_the_steps(app):
    agent = Agent(app, "shop", model=cheap_model(), prices=PRICES, output=int, output_retries=0)
    async with app.running():
        await failure_of(run := await agent.start("go"))
    info = await run.info()
    assert outline(info) == [("model", "turn", "cheap")]
    assert_adds_up(info)


@pytest.mark.slow
async def test_a_summary_is_one_step_and_one_row(app, sql):
    compaction = Compaction(above=300, keep=10, model=cheap_model())
    agent = Agent(app, "shop", model=Bill().model(), prices=PRICES, compaction=compaction)
    async with app.running():
        await (first := await agent.start("x" * 2000)).result(timeout=30)
        await (second := await agent.send(first.conversation_id, "go")).result(timeout=30)
    info = await second.info()
    assert [step.name for step in info.steps] == ["compact", "turn"]
    assert_adds_up(info)
    assert sql("select step, model from model_calls") == [("compact", "cheap")]


@pytest.mark.slow
async def test_a_named_model_is_made_once(app, monkeypatch):
    made, resolve = [], config.resolve_model
    monkeypatch.setattr(config, "resolve_model", lambda name: made.append(name) or resolve(name))
    agent = Agent(app, "shop", model=cheap_model())

    @agent.step(on="message")
    async def guard(ctx: Context):
        return Finish([(await ctx.complete(HI, model="ollama:small")).text for _ in range(2)])

    with ScriptedServer(lambda messages: "small") as server:
        assert server.base_url.startswith("http://127.0.0.1:")
        monkeypatch.setenv("OLLAMA_BASE_URL", server.base_url)
        info = await ended(agent)
    assert (info.output, made) == (["small", "small"], ["ollama:small"])
    assert [step.model for step in info.steps] == ["small", "small", None]


@pytest.mark.parametrize(
    ("model", "reason", "told"),
    [
        ("small", "step", "unknown model 'small'"),
        (7, "step", "an object with a complete method"),
        (cheap_model(name="unlisted"), "budget", "unlisted has no known price"),
    ],
)
async def test_a_model_that_cannot_be_asked_fails_the_run_at_once(app, sql, model, reason, told):
    agent = Agent(app, "shop", model=cheap_model(), prices=PRICES, budget=Budget(dollars=1))

    @agent.step(on="message")
    async def guard(ctx: Context):
        return Finish((await ctx.complete(HI, model=model)).text)

    async with app.running():
        failure = await failure_of(run := await agent.start("go"))
    assert (failure.reason, told in failure.detail) == (reason, True)
    assert (await run.info()).steps == []
    assert sql.value("select attempt from jobs where worker = 'shop.start'") == 1


@pytest.mark.slow
async def test_the_other_models_rates_hold(app, sql):
    agent = Agent(app, "shop", model=Bill().model())
    limited = RateLimited(cheap_model(), requests=Rate(1, per=3600))

    @agent.step(on="message")
    async def guard(ctx: Context):
        return Finish((await ctx.complete(HI, model=limited)).text)

    async with app.running():
        await (await agent.start("one")).result(timeout=30)
        held = await agent.start("two")
        await until(lambda: sql.states().get("scheduled"))
    assert (await held.info()).steps == []
