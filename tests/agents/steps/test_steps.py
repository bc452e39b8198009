import asyncio
import re

import pytest

from stepwell import Batch, ConfigError, Grow, InvalidInput, Next, Snooze
from stepwell.agents import Agent, Context, Fail, Finish, Message, Reply, Request, RunFailed, Usage
from stepwell.testing import ScriptedModel
from tests.agents.scripts import echo, outline

AT_ONCE = {"backoff": lambda attempt, error: 0}


async def converse(agent, text="hi"):
    async with agent.app.running():
        run = await agent.start(text, conversation_id="c")
        return await run.result(timeout=30)


def guarded(app):
    def script(messages, request):
        if request.instructions == "Say OK or ABUSE.":
            return Reply("ABUSE" if "rude" in messages[0].text else "OK", usage=Usage(100, 1))
        return Reply(f"From {messages[-1].text}", usage=Usage(10, 2))

    agent = Agent(app, "shop", model=ScriptedModel(script))

    @agent.step(on="message")
    async def guard(ctx: Context) -> Next | Finish:
        asked = (await ctx.messages())[-1]
        if (await ctx.complete([asked], Request(instructions="Say OK or ABUSE."))).text != "OK":
            return Finish("I can't help with that.")
        return Next(retrieve.new(query=asked.text))

    @agent.step
    def retrieve(ctx: Context, query: str) -> Next:
        ctx.append(Message.note(f"notes on {query}"))
        return Next(agent.turn.new())

    return agent


async def test_steps_lead_to_the_turn_and_their_model_calls_are_counted(app, sql):
    agent = guarded(app)
    result = await converse(agent, "tea")
    assert (result.output, result.usage, result.turns) == ("From notes on tea", Usage(110, 3), 1)
    assert [message.role for message in await agent.messages("c")] == ["user", "note", "assistant"]
    workers = sql.column("select worker from jobs order by id")
    assert workers == ["shop.start", "shop.step.retrieve", "shop.turn"]


async def test_a_guard_can_answer_in_the_models_place(app):
    agent = guarded(app)
    assert (await converse(agent, "rude")).output == "I can't help with that."
    assert outline(await agent.messages("c"))[-1] == ("assistant", "I can't help with that.")


async def test_an_answer_is_withheld_until_it_passes_its_check(app):
    agent = Agent(app, "shop", model=ScriptedModel(lambda messages: f"draft {len(messages)}"))
    visible = []

    @agent.step(on="answer")
    async def check(ctx: Context) -> Next | Finish:
        visible.append([message.text for message in await agent.messages("c")])
        if (await ctx.messages())[-1].text == "draft 1":
            ctx.append(Message.note("Try again."))
            return Next(agent.turn.new())
        return Finish()

    assert (await converse(agent)).output == "draft 3"
    assert visible == [["hi"], ["hi", "Try again."]]
    assert [message.text for message in await agent.messages("c")] == [
        "hi",
        "Try again.",
        "draft 3",
    ]


@pytest.mark.parametrize(("output", "told"), [("redacted", "redacted"), ({"n": 1}, '{"n":1}')])
async def test_a_check_can_replace_the_answer(app, output, told):
    agent = Agent(app, "shop", model=ScriptedModel(lambda messages: "secret"))
    agent.step(on="answer", name="check")(lambda ctx: Finish(output))
    assert (await converse(agent)).output == output
    assert outline(await agent.messages("c")) == [("user", "hi"), ("assistant", told)]


async def test_only_the_attempt_that_succeeds_appends(app):
    agent = Agent(app, "shop", model=ScriptedModel(echo))
    tries = []

    @agent.step(on="message", **AT_ONCE)
    async def flaky(ctx: Context) -> Next | Snooze:
        tries.append(ctx.idempotency_key)
        ctx.append(Message.note(f"try {len(tries)}"))
        if len(tries) == 1:
            raise ConnectionError
        return Snooze(0) if len(tries) == 2 else Next(agent.turn.new())

    assert (await converse(agent)).output == "You said: try 3"
    assert len(await agent.messages("c")) == 3
    assert len(set(tries)) == 1


@pytest.mark.parametrize(
    ("verdict", "detail", "attempts"),
    [
        (lambda ctx, turn, plain: Fail("not today"), "^not today$", 1),
        (lambda ctx, turn, plain: 1 / 0, "ZeroDivisionError", 3),
        (lambda ctx, turn, plain: None, "not NoneType", 1),
        (lambda ctx, turn, plain: Next(turn, turn), r"not Next\(shop.turn, shop.turn\)", 1),
        (lambda ctx, turn, plain: Next(plain), r"not Next\(plain\)", 1),
        (lambda ctx, turn, plain: Next(turn.options(unique=True)), "Next of one step", 1),
        (lambda ctx, turn, plain: Grow(Batch([turn])), "not Grow", 1),
        (lambda ctx, turn, plain: Finish(), "this run has none", 1),
        (lambda ctx, turn, plain: ctx.append("text"), "may append only", 1),
    ],
)
async def test_anything_else_fails_the_run_and_the_conversation_goes_on(
    app, verdict, detail, attempts
):
    agent = Agent(app, "shop", model=ScriptedModel(echo))
    plain = app.worker(name="plain")(lambda job: None)
    seen = []

    @agent.step(on="message", **AT_ONCE)
    async def first(ctx: Context):
        if (await ctx.messages())[-1].text == "later":
            return Next(agent.turn.new())
        seen.append(ctx.attempt)
        return verdict(ctx, agent.turn.new(), plain.new())

    failing = await agent.start("hi")
    later = await agent.send(failing.conversation_id, "later")
    async with app.running():
        assert (await later.result(timeout=30)).output == "You said: later"
    with pytest.raises(RunFailed, check=lambda e: re.search(detail, e.detail)) as failure:
        await failing.result(timeout=30)
    assert failure.value.reason == "step"
    assert len(seen) == attempts


async def test_steps_that_loop_stop_at_max_steps(app):
    agent = Agent(app, "shop", model=ScriptedModel(echo), max_steps=5)
    seen = []

    @agent.step(on="message")
    async def loop(ctx: Context, n: int = 0) -> Next:
        seen.append(n)
        return Next(loop.new(n + 1))

    with pytest.raises(RunFailed) as failure:
        await converse(agent)
    assert failure.value.reason == "max_steps"
    assert seen == [0, 1, 2, 3, 4]


async def test_a_step_takes_a_workers_options(app, sql):
    agent = Agent(app, "shop", model=ScriptedModel(echo))

    @agent.step(on="message", queue="guards", priority=1, timeout=0.05, max_attempts=1)
    async def slow(ctx: Context) -> Finish:
        await asyncio.Event().wait()

    with pytest.raises(RunFailed, match="TimeoutError"):
        await converse(agent)
    assert sql("select queue, priority from jobs where worker = 'shop.start'") == [("guards", 1)]


def test_a_wrong_step_is_refused_where_it_is_defined(app):
    agent = Agent(app, "shop", model=ScriptedModel(echo))

    async def needy(ctx: Context, query: str) -> Finish: ...

    agent.step(on="answer", name="check")(lambda ctx: Finish())
    with pytest.raises(ConfigError, match='already has a step with on="answer"'):
        agent.step(on="answer", name="second")(lambda ctx: Finish())
    with pytest.raises(InvalidInput, match="query: Field required"):
        agent.step(on="message")(needy)
    with pytest.raises(InvalidInput, match='did you mean "message"'):
        agent.step(on="mesage")
    with pytest.raises(ConfigError, match="ctx: Context"):
        agent.step(lambda: Finish())
