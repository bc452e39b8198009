import asyncio
from contextlib import suppress
from decimal import Decimal

import pytest

from stepwell import App, ConfigError, Next, Rate, StepwellError
from stepwell.agents import (
    Agent,
    Budget,
    Compaction,
    Context,
    Conversations,
    Fallback,
    Message,
    Price,
    RateLimited,
    Reply,
    RunFailed,
    ToolCall,
    Usage,
)
from stepwell.testing import Sandbox, ScriptedModel
from tests.testing.agents import isolated_agent

pytestmark = pytest.mark.usefixtures("proxy")


def saying(text, **options):
    return ScriptedModel(lambda _: Reply(text, usage=Usage(1000, 10)), **options)


def calling(tool, **arguments):
    def script(messages):
        if messages[-1].role == "user":
            return Reply(tool_calls=[ToolCall(tool, arguments)])
        return messages[-1].text

    return ScriptedModel(script)


async def answer(stepwell, agent, **options):
    run = await agent.start("Hi", **options)
    await stepwell.drain()
    return (await run.result(timeout=0)).output


def needs_a_key(context):
    raise KeyError("OPENAI_API_KEY")


@pytest.mark.parametrize(
    "real",
    [
        "openai:NAME",
        needs_a_key,
        RateLimited(Fallback("openai:NAME", "anthropic:NAME"), requests=Rate(1, per=3600)),
    ],
)
async def test_it_answers_every_call_of_its_agent(stepwell, app, real):
    compaction = Compaction(above=300, model="anthropic:NAME")
    agent = Agent(app, "agent", model=real, compaction=compaction)
    asked = []

    def script(messages, request):
        asked.append("summary" if request.instructions else messages[-1].text[:7])
        return "word " * 300

    @agent.step(on="message")
    def ask_twice(ctx: Context):
        ctx.complete_sync([Message.user("default")])
        ctx.complete_sync([Message.user("named")], model="openai:OTHER")
        return Next(agent.turn.new())

    with agent.override(model=ScriptedModel(script)):
        await answer(stepwell, agent, conversation_id="c")
        await answer(stepwell, agent, conversation_id="c")
    assert asked == ["default", "named", "Hi", "default", "named", "summary", "Hi"]


async def test_it_nests_and_reaches_a_node_that_already_runs(app):
    agent = Agent(app, "agent", model=saying("real"))
    Agent(App(), "agent", model=saying("real")).override(model=saying("other app")).__enter__()

    def ask():
        return agent.start_sync("Hi").result_sync(timeout=30).output

    def in_a_thread():
        with agent.override(model=saying("outer")):
            with suppress(ZeroDivisionError), agent.override(model=saying("inner")):
                assert ask() == "inner"
                raise ZeroDivisionError
            assert ask() == "outer"
        return ask()

    async with app.running():
        assert await asyncio.to_thread(in_a_thread) == "real"


async def test_other_agents_keep_their_models(stepwell, app):
    front, expert = Agent(app, "front", model="openai:N"), Agent(app, "expert", model=saying("own"))
    front.delegate_to(expert)
    front.hand_off_to(expert)
    for model in (calling("expert", request="Help"), calling("transfer_to_expert")):
        with front.override(model=model):
            assert await answer(stepwell, front) == "own"


async def test_it_is_charged_its_own_price_or_else_that_of_the_model_it_replaces(stepwell, app):
    prices = {"real": Price(input=100, output=0), "cheap": Price(input=1, output=0)}
    options = {"prices": prices, "budget": Budget(dollars=5)}
    fixed = Agent(app, "fixed", model="openai:real", **options)
    chosen = Agent(app, "chosen", model=needs_a_key, **options)

    async def cost(agent, model):
        with agent.override(model=model):
            run = await agent.start("Hi")
            await stepwell.drain()
        await run.result(timeout=0)
        return (await Conversations(app).get(run.conversation_id)).runs[0].dollars

    assert await cost(fixed, saying("a")) == pytest.approx(Decimal("0.1"))
    assert await cost(fixed, saying("a", name="cheap")) == pytest.approx(Decimal("0.001"))
    assert await cost(chosen, saying("a")) == 0
    with fixed.override(model=saying("a")), pytest.raises(RunFailed, match="budget"):
        await answer(stepwell, fixed, budget=Budget(dollars=0.00001))


async def test_its_own_rates_hold(stepwell, app):
    agent = Agent(app, "agent", model="openai:NAME")
    with agent.override(model=RateLimited(saying("a"), requests=Rate(1, per=3600))):
        await agent.start("One")
        await agent.start("Two")
        drained = await stepwell.drain()
    assert (drained.completed, drained.snoozed) == (1, 1)


@pytest.mark.slow
async def test_an_isolated_tool_gets_a_copy_or_is_told_why_not(url, schema):
    support, ask = isolated_agent.support, isolated_agent.ask
    with Sandbox(support.app, url, schema) as sandbox:
        with support.override(model=ScriptedModel(isolated_agent.script)):
            assert await sandbox.perform_tool(support, ask) == ("scripted", 1)
        problem = "override of support's model cannot be copied"
        with (
            support.override(model=saying("a lambda")),
            pytest.raises(StepwellError, match=problem),
        ):
            await sandbox.perform_tool(support, ask)


def test_it_takes_only_a_model():
    with pytest.raises(ConfigError, match="object with a complete method, not function"):
        Agent(App(), "agent", model="openai:NAME").override(model=lambda messages: "Hi")
