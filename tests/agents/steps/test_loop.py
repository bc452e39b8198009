"""A loop of the user's own, in place of the built-in turn."""

import asyncio
from dataclasses import replace

import pytest

from stepwell.agents import (
    Agent,
    Compaction,
    Context,
    Finish,
    Message,
    ModelError,
    NeedsApproval,
    Reply,
    Request,
    RunFailed,
    ToolCall,
    ToolListing,
    ToolResult,
    ToolSpec,
    Usage,
)
from stepwell.errors import ConfigError
from stepwell.testing import ScriptedModel
from tests.agents.scripts import calling, echo, open_approvals, outline
from tests.support.draining import drain


class Shouting:
    """Offers tools that shout their own names, and takes only an answer that is shouted too."""

    def __init__(self):
        self.tools = {"loud": {"show": True}, "risky": {"approver": "user"}}

    async def turn(self, turn):
        specs = [*map(ToolSpec, ("loud", "risky", "soft")), *turn.request.tools]
        request = replace(turn.request, tools=specs)
        reply = await turn.ask(await turn.messages(), request, checked=True)
        if reply.tool_calls:
            turn.call_tools(reply.message)
        elif reply.text.isupper():
            turn.finish(reply.text, reply.message)
        else:
            turn.ask_again(reply.message, Message.note("Louder."))

    async def call(self, call):
        name = call.tool_call.name
        if not call.is_offered or call.refusal:
            return ToolResult(call.refusal or f"no {name}", is_error=True)
        if name == "risky" and not call.approved:
            raise NeedsApproval
        return ToolResult(name.upper(), marks={"loop": {"index": call.index}})


class Turning:
    """Takes each turn with a function."""

    def __init__(self, turn, call=None):
        self.tools, self.turn, self.call = {}, turn, call


def asking_for(*names):
    return Reply("", [ToolCall(name) for name in names]).message


async def test_a_loop_offers_its_tools_beside_the_agents_and_judges_the_answer(app, served, sql):
    calls = calling(("loud", {}), ("soft", {}), ("own", {}), ("risky", {}), ("invented", {}))

    def script(messages, request):
        if "Louder." in messages[-1].text:
            return f"{request.instructions} {messages[-2].text}".upper()
        return calls(messages)

    agent = Agent(app, "crier", model=served(script), instructions="Hear ye.", loop=Shouting())
    agent.tool(name="own", sequential=True)(lambda: "the agent's")
    async with app.running():
        run = await agent.start("Go")
        [approval] = await open_approvals(agent, 1)
        await agent.deny(approval.id, "too risky")
        result = await run.result(timeout=30)
        seen = await agent.messages(run.conversation_id, audience="user")

    assert approval.approver == "user"
    denied = "NOT RUN: THE CALL WAS DENIED: TOO RISKY"
    assert result.output == f"HEAR YE. LOUD | SOFT | THE AGENT'S | {denied} | NO INVENTED"
    assert result.turns == 3
    results = [("tool", text) for text in ("LOUD", "", "", "")]
    assert outline(seen) == [
        ("user", "Go"),
        ("assistant", ""),
        *results,
        ("assistant", result.output),
    ]
    assert dict(sql("select worker, args ->> 'batch' from jobs where worker ~ 'tool'")) == {
        "crier.tool.loud": "0",
        "crier.tool.soft": "0",
        "crier.tool.own": "1",
        "crier.tool.risky": "2",
        "crier.unknown_tool": "2",
    }


async def test_a_call_may_be_left_to_a_later_batch_and_sees_the_earlier_results(app, sql):
    async def turn(turn):
        if turn.transcript[-1].role == "user":
            turn.call_tools(asking_for("a", "b"), [[0, 1], [0, 1]], offered="ab")
        else:
            told = [(each.text, each.marks["loop"]) for each in turn.transcript[-2:]]
            turn.finish(repr(told), Message.assistant("Done."))

    async def call(call):
        conn = await call.transaction()
        await conn.execute("insert into under_test.made values (%s)", [call.index])
        if call.index == 0 and call.may_be_left:
            return None
        others = "".join(each.text for each in call.results.values())
        return ToolResult(others + call.tool_call.name, marks={"loop": call.was_left})

    sql("create table made (call int)")
    agent = Agent(app, "patient", model=ScriptedModel(echo), loop=Turning(turn, call))
    run = await agent.start("Go")
    await drain(app)
    assert (await run.result(timeout=30)).output == repr([("ba", True), ("b", False)])
    assert sorted(sql.column("select call from made")) == [0, 1]


async def test_turns_that_ask_no_model_are_steps_of_their_run(app):
    async def turn(turn):
        if (await turn.messages())[0].text == "Answer":
            turn.finish("Canned.", Message.assistant("Canned."))
        else:
            turn.ask_again(Message.assistant("Hm."), Message.note("Again."))

    agent = Agent(app, "canned", model=ScriptedModel(echo), loop=Turning(turn), max_steps=3)

    @agent.step(on="answer")
    async def check(ctx: Context) -> Finish:
        return Finish(f"Checked: {(await ctx.messages())[-1].text}")

    answered, endless = await agent.start("Answer"), await agent.start("Dither")
    await drain(app)
    assert (await answered.result(timeout=30)).output == "Checked: Canned."
    assert (await endless.info()).reason == "max_steps"


async def test_a_first_turn_sees_all_that_a_resumed_run_had_done(app):
    def script(messages):
        if messages[-1].role == "user":
            return calling(("loud", {}))(messages)
        if not outages:
            return "DONE"
        raise outages.pop()

    outages = [ModelError("down")]
    agent = Agent(app, "crier", model=ScriptedModel(script), loop=Shouting())
    run = await agent.start("Go")
    await drain(app, raise_errors=False)
    assert (await run.info()).reason == "model"
    resumed = await agent.resume(run.id)
    await drain(app)
    result = await resumed.result(timeout=30)
    assert (result.output, result.turns) == ("DONE", 1)


async def test_a_fault_in_a_loop_is_tried_as_often_as_a_step_and_each_reply_is_charged(app, sql):
    async def turn(turn):
        await turn.ask(turn.transcript)
        raise KeyError("oops")

    agent = Agent(app, "faulty", model=ScriptedModel(echo), loop=Turning(turn))
    run = await agent.start("Go")
    await drain(app, scheduled=True, raise_errors=False)
    assert (await run.info()).reason == "step"
    assert sql.value("select count(*) from model_usage") == 3


ANSWER, TWO = Message.assistant("Hi."), asking_for("a", "b")


async def test_a_loops_tool_is_not_answered_by_a_namesake_that_the_run_lacks(app):
    names = ["hidden", "former", "crm__find"]

    async def turn(turn):
        if turn.transcript[-1].role == "user":
            turn.call_tools(asking_for(*names), offered=names)
        else:
            turn.finish(" ".join(each.text for each in turn.transcript[-3:]), ANSWER)

    async def call(call):
        return ToolResult(call.tool_call.name)

    class Crm:
        name = "crm"

        async def listing(self, ctx):
            return ToolListing([])

        async def call(self, ctx, tool, arguments):
            return "the toolset's"

    agent = Agent(app, "twins", model=ScriptedModel(echo), loop=Turning(turn, call))
    agent.tool(name="hidden", when=lambda context: False)(lambda: "the agent's")
    agent.tool(name="renamed", aliases=["former"])(lambda: "the agent's")
    agent.tools_from(Crm())
    run = await agent.start("Go")
    await drain(app)
    assert (await run.result(timeout=30)).output.split() == names


async def test_a_call_that_asks_again_after_a_denial_gets_the_denial(app):
    class Insisting(Shouting):
        async def call(self, call):
            raise NeedsApproval

    model = ScriptedModel(calling(("risky", {})))
    agent = Agent(app, "stubborn", model=model, loop=Insisting(), max_turns=1)
    async with app.running():
        run = await agent.start("Go")
        [approval] = await open_approvals(agent, 1)
        await agent.deny(approval.id)
        with pytest.raises(RunFailed, match="max_turns"):
            await run.result(timeout=10)
    assert "the call was denied" in (await agent.messages(run.conversation_id))[-1].text


async def test_a_call_with_an_approval_is_not_left_to_a_job_that_lacks_the_edit(app):
    async def turn(turn):
        if turn.transcript[-1].role == "user":
            turn.call_tools(asking_for("a"), [[0], [0]], offered="a")
        else:
            turn.finish(turn.transcript[-1].text, ANSWER)

    async def call(call):
        if call.was_left:
            return ToolResult(f"ran with {call.tool_call.arguments}")
        if not call.approved:
            raise NeedsApproval
        return None

    agent = Agent(app, "slack", model=ScriptedModel(echo), loop=Turning(turn, call))
    async with app.running():
        run = await agent.start("Go")
        [approval] = await open_approvals(agent, 1)
        await agent.approve(approval.id, arguments={"cents": 1})
        assert "StepMisuse" in (await run.result(timeout=30)).output


async def test_a_turn_that_fails_after_all_keeps_no_reply(app):
    async def turn(turn):
        turn.append(Message.note("Kept."))
        turn.call_tools(TWO, offered="ab")
        turn.fail("step", "On second thoughts.")

    agent = Agent(app, "fickle", model=ScriptedModel(echo), loop=Turning(turn))
    run = await agent.start("Go")
    await drain(app)
    assert outline(await agent.messages(run.conversation_id)) == [("user", "Go"), ("note", "Kept.")]


async def test_a_turn_that_a_limit_cuts_short_leaves_no_writes(app, sql):
    async def turn(turn):
        await (await turn.transaction()).execute("insert into under_test.made values (1)")
        reply = await turn.ask(turn.transcript)
        turn.ask_again(reply.message, Message.note("Again."))

    sql("create table made (turn int)")
    agent = Agent(app, "limited", model=ScriptedModel(echo), loop=Turning(turn), max_turns=1)
    run = await agent.start("Go")
    await drain(app)
    assert ((await run.info()).reason, sql.column("select turn from made")) == ("max_turns", [1])


async def test_a_turn_that_asks_for_ever_stops_at_max_turns(app):
    replies = []

    async def turn(turn):
        while True:
            replies.append(await turn.ask(turn.transcript))

    agent = Agent(app, "spinning", model=ScriptedModel(echo), loop=Turning(turn), max_turns=3)
    run = await agent.start("Go")
    await drain(app)
    assert ((await run.info()).reason, len(replies)) == ("max_turns", 3)


async def test_a_run_does_not_complete_with_an_output_that_cannot_be_read(app):
    async def turn(turn):
        turn.finish("[1]", ANSWER)

    agent = Agent(app, "typed", model=ScriptedModel(echo), loop=Turning(turn), output=list[int])
    run = await agent.start("Go")
    await drain(app, raise_errors=False)
    with pytest.raises(RunFailed, match="finish takes the result of output_to_json"):
        await run.result(timeout=10)


async def test_a_reply_keeps_its_usage_if_the_turn_asks_another_model_about_it(app):
    class Counting:
        async def complete(self, messages, request=None):
            return Reply("Yes.", usage=Usage(input_tokens=len(messages), output_tokens=1))

    async def turn(turn):
        reply = await turn.ask(turn.transcript)
        await turn.complete(turn.transcript * 5)
        turn.finish(reply.text, reply.message)

    run = await Agent(app, "judged", model=Counting(), loop=Turning(turn)).start("Go")
    await drain(app)
    assert sorted(step.tokens[0] for step in (await run.info()).steps) == [1, 5]


MISUSES = {
    "with call_tools, ask_again, finish or fail": lambda turn: None,
    "ends each turn once": lambda turn: [turn.finish("", ANSWER), turn.finish("", ANSWER)],
    "cannot ask once": lambda turn: turn.finish("", ANSWER) or turn.ask(turn.transcript),
    "cannot append once": lambda turn: turn.call_tools(TWO, offered="ab") or turn.append(ANSWER),
    "ask takes a list of messages": lambda turn: turn.ask("Hello", Request()),
    "ask takes a request second": lambda turn: turn.ask(turn.transcript, "Be brief."),
    "a message with tool calls": lambda turn: turn.call_tools(Reply("", TWO.tool_calls)),
    "needs offered=": lambda turn: turn.call_tools(TWO),
    "the calls 0 to 1": lambda turn: turn.call_tools(TWO, [[0], [2]], offered="ab"),
    "different indexes, unlike in [0, 1]": lambda turn: turn.call_tools(TWO, [0, 1], offered="ab"),
    "unlike in [[0, 1, 1]]": lambda turn: turn.call_tools(TWO, [[0, 1, 1]], offered="ab"),
    "an assistant message with no calls": lambda turn: turn.finish("Hi.", "Hi."),
    "takes a note second": lambda turn: turn.ask_again(ANSWER, "Again."),
    "not for 'boredom'": lambda turn: turn.fail("boredom", "Enough."),
}


async def test_a_turn_that_breaks_a_rule_fails_its_run_at_once_with_the_rule(app):
    async def turn(turn):
        if asyncio.iscoroutine(outcome := MISUSES[turn.transcript[0].text](turn)):
            await outcome

    agent = Agent(app, "careless", model=ScriptedModel(echo), loop=Turning(turn))
    runs = {rule: await agent.start(rule) for rule in MISUSES}
    await drain(app, raise_errors=False)
    for rule, run in runs.items():
        with pytest.raises(RunFailed) as failure:
            await run.result(timeout=1)
        assert (failure.value.reason, rule in failure.value.detail) == ("step", True), rule


async def test_a_call_that_gives_no_result_gets_an_error_in_its_place(app):
    async def turn(turn):
        if turn.transcript[-1].role == "user":
            turn.call_tools(TWO, offered="ab")
        else:
            turn.finish("Done.", ANSWER)

    async def call(call):
        return ["text", None][call.index]

    agent = Agent(app, "careless", model=ScriptedModel(echo), loop=Turning(turn, call))
    run = await agent.start("Go")
    await drain(app, raise_errors=False)
    errors = [step.error.message for step in (await run.info()).steps if step.is_error]
    assert [each.partition("not with ")[2] for each in errors] == ["str", "NoneType"]


@pytest.mark.parametrize(
    ("tools", "options", "cause"),
    [
        ({}, {"loop": Shouting}, "an object with tools, turn and call"),
        ({}, {"compaction": Compaction(above=1000)}, "takes no compaction="),
        (["a"], {}, "must be a dict"),
        ({"a b": {}}, {}, "is no tool's name"),
        ({"a": {"approval": True}}, {}, "takes no approval="),
    ],
)
def test_a_wrong_loop_is_refused(app, tools, options, cause):
    loop = Shouting()
    loop.tools = tools
    with pytest.raises(ConfigError, match=cause):
        Agent(app, "wrong", model=ScriptedModel(echo), **{"loop": loop, **options})
