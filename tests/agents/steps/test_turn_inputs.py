"""What `Conversations.turn` reads back is what the model was given, whatever has changed since."""

from dataclasses import dataclass
from decimal import Decimal

import pytest

from stepwell import Next, NotFound
from stepwell.agents import (
    Agent,
    Attachment,
    Compaction,
    Conversations,
    Finish,
    Message,
    ModelError,
    Native,
    Price,
    Reply,
    Request,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
)
from stepwell.testing import ScriptedModel
from tests.agents.visibility.witness import all_that_is_read, ended, say
from tests.support.dump import tables_holding
from tests.support.waiting import until

NO_TOOLS = {}
PICTURE = Attachment("image/png", "iVBORw0KGgo=", name="picture")


class Recorder(ScriptedModel):
    """Keeps what it was given for each reply, by the reply's own number."""

    def __init__(self, script, **options):
        self.given = {}

        def recorded(messages, request):
            reply = script(messages, request)
            number = len(self.given)
            self.given[number] = (messages, request)
            signed = Native("anthropic@here", "m", {"number": number})
            return Reply(reply.text, reply.tool_calls, reply.usage, native=signed)

        super().__init__(recorded, **options)


async def checked_turns(app, model, conversation="c"):
    conversations = Conversations(app)
    entries = (await conversations.get(conversation, whole=True)).entries
    turns = [
        await conversations.turn(conversation, e.position) for e in entries if e.message.native
    ]
    for turn in turns:
        assert turn.exact
        assert (turn.messages, turn.request) == model.given[turn.reply.native.blocks["number"]]
    return turns


def obeying(messages, request):
    """Calls the tool that the user names."""
    last = messages[-1]
    if last.role == "user" and last.text in {tool.name for tool in request.tools}:
        return Reply("An aside.", [ToolCall(last.text)])
    return Reply(f"Answer {len(messages)}, with a NUL: \0")


async def test_refusals_rejected_answers_cuts_and_summaries(app):
    model = Recorder(obeying)
    agent = Agent(
        app,
        "shop",
        model=model,
        instructions="Be brief.",
        max_result_length=100,
        compaction=Compaction(above=250, model=ScriptedModel(lambda messages: "A summary.")),
    )
    agent.tool(name="dump")(lambda: "x" * 5000)
    rejections = [True, False, False, True]

    @agent.step(on="message")
    def guard(ctx):
        return Finish("No.") if ctx.messages_sync()[-1].text == "rude" else Next(agent.turn.new())

    @agent.step(on="answer")
    def check(ctx):
        if rejections and rejections.pop():
            ctx.append(Message.note("Try again."))
            return Next(agent.turn.new())
        return Finish()

    async with app.running():
        for text in ("dump", "rude", "hello", "dump", "long " * 200, "dump", "rude", "bye"):
            await say(agent, text)
    turns = await checked_turns(app, model)
    assert len(turns) == len(model.given) == 11
    texts = [" ".join(each.text for each in turn.messages) for turn in turns]
    assert "characters are left out" in texts[1]
    assert "A summary." in texts[-1]
    assert not any("rude" in text for text in texts)


async def test_a_hand_off_a_typed_answer_a_deploy_and_a_fork(app, make_app):
    @dataclass
    class Total:
        cents: int

    def script(messages, request):
        return Reply('{"cents": 5}') if request.output_schema else obeying(messages, request)

    model = Recorder(script)

    def deploy(app, instructions):
        desk = Agent(app, "desk", model=model, instructions="Route.")
        desk.hand_off_to(Agent(app, "billing", model=model, instructions=instructions), name="bill")
        return desk, Agent(app, "typed", model=model, instructions=instructions, output=Total)

    for each, instructions, text in ((app, "Old.", "bill"), (make_app(), "New.", "again")):
        desk, typed = deploy(each, instructions)
        async with each.running():
            await say(desk, text)
            await say(typed, text, "t")
    copy = await desk.fork("c")
    await Conversations(app).delete("c")

    turns = await checked_turns(app, model, copy)
    assert [turn.request.instructions for turn in turns] == ["Route.", "Old.", "New."]
    assert all(turn.request.output_schema for turn in await checked_turns(app, model, "t"))


async def test_an_attachment_that_was_left_out(app):
    blind = []

    def script(messages, request):
        if blind and any(each.attachments for each in messages):
            raise ModelError("this image cannot be read", status=400)
        return Reply("ok")

    agent = Agent(app, "shop", model=(model := Recorder(script)))
    async with app.running():
        await say(agent, Message.user("Look.", [PICTURE]))
        blind.append(True)
        await say(agent, "And now?")
        await say(agent, "And now?")
    turns = await checked_turns(app, model)
    assert [len(turn.messages[0].attachments) for turn in turns] == [1, 0, 0]


async def test_a_loop_stores_each_message_of_its_own_once(app, sql):
    class Padding:
        tools = NO_TOOLS

        async def turn(self, turn):
            shouted = [
                Message.user(m.text.upper()) if m.role == "user" else m for m in turn.transcript
            ]
            request = Request(f"Run {turn.start}.", [ToolSpec("ping")], max_tokens=50)
            reply = await turn.ask([Message.note("A fixed preamble."), *shouted], request)
            if len(turn.transcript) - turn.start < 9:
                turn.call_tools(Reply("", [ToolCall("ping")], native=reply.native).message)
            else:
                turn.finish(reply.text, reply.message)

        async def call(self, call):
            return ToolResult("pong")

    agent = Agent(app, "shop", model=(model := Recorder(obeying)), loop=Padding())
    async with app.running():
        await say(agent, "first")
        await say(agent, "second")
    assert len(await checked_turns(app, model)) == 10
    stored = "".join(sql.column("select body::text from messages"))
    assert [stored.count(text) for text in ("preamble", "FIRST", "SECOND")] == [1, 1, 1]
    assert "preamble" not in await all_that_is_read(agent)

    await Conversations(app).delete("c")
    assert tables_holding(sql, "Run 0.") == set()


async def test_a_loops_message_that_is_too_large_to_keep_costs_no_reply(app):
    class Retrieving:
        tools = NO_TOOLS

        async def turn(self, turn):
            reply = await turn.ask([Message.note("x" * 20_000_000), *turn.transcript])
            turn.finish(reply.text, reply.message)

        async def call(self, call):
            return None

    agent = Agent(app, "shop", model=ScriptedModel(lambda messages: "ok"), loop=Retrieving())
    async with app.running():
        assert await say(agent, "hello") == "ok"
    turn = await Conversations(app).turn("c", 1)
    assert (turn.exact, turn.messages[1].text) == (False, "hello")
    assert "characters are left out" in turn.messages[0].text


async def test_a_turn_that_fails_and_the_turn_that_resumes_it(app, sql):
    errors = [ModelError("down", retryable=True, retry_after=3600), ModelError("bad", status=400)]

    def script(messages):
        if errors:
            raise errors.pop()
        return Reply("ok", usage=Usage(1000, 100))

    conversations, said = Conversations(app), iter(["One.", "Two.", "Three."])
    agent = Agent(
        app,
        "shop",
        model=ScriptedModel(script, name="small"),
        instructions=lambda context: next(said),
        prices={"small": Price(input=1, output=10)},
        deadline=7200,
    )
    async with app.running():
        await ended(failed := await agent.start("hello", conversation_id="c"))
        waiting = await agent.resume(failed.id)
        await until(lambda: sql("select from live_jobs where run_at > now() + '1 minute'"))
        turn = await conversations.turn("c", 1)
        assert (turn.run_id, turn.reply, turn.exact) == (waiting.id, None, True)
        assert (turn.messages, turn.request) == ([Message.user("hello")], Request("Two."))

        await app.jobs.retry(sql.value("select id from live_jobs where run_at > now()"))
        assert await ended(waiting) == "ok"
    turn = await conversations.turn("c", 1)
    assert (turn.request.instructions, turn.reply.text, turn.model) == ("Three.", "ok", "small")
    assert (turn.tokens, turn.dollars) == ((1000, 100), Decimal("0.002"))
    first = conversations.turn_sync("c", 1, run_id=failed.id)
    assert (first.request.instructions, first.reply, first.model) == ("One.", None, "small")
    for conversation, position in (("c", 0), ("c", 2), ("other", 1)):
        with pytest.raises(NotFound, match="no turn"):
            await conversations.turn(conversation, position)

    await conversations.delete("c")
    assert sql("select from unanswered_turns union all select from setups") == []
