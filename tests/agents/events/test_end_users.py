"""What `audience="user"` gives. Each hidden text has the word in `SECRET`."""

import asyncio
import json
from dataclasses import replace
from functools import partial

import pytest
from pydantic import BaseModel

from stepwell import InvalidInput, Next, NotFound
from stepwell.agents import (
    Agent,
    Attachment,
    Context,
    Conversations,
    Fail,
    Finish,
    Message,
    Native,
    Reply,
    ToolCall,
    ToolError,
)
from stepwell.agents.events import reader
from stepwell.agents.events.reader import EventReader
from stepwell.runtime.app import core_of
from stepwell.testing import ScriptedModel
from tests.agents.events.speaker import Speaker, showing
from tests.agents.screen import Screen, as_shown
from tests.agents.scripts import calling, open_approvals, outline

SECRET = "classified"


def as_user(run):
    return partial(run.events, audience="user")


async def so_far(app, conversation_id, after=None):
    history = await EventReader(
        core_of(app).database, conversation_id, after, audience="user"
    ).so_far()
    assert SECRET not in repr(history) + json.dumps([each.to_json() for each in history.events])
    assert not any(each.marks or each.native or each.attachments for each in history.messages)
    return history


async def test_tools_show_by_name_unless_they_opt_in(app):
    def script(messages):
        if messages[-1].role == "tool":
            return Reply("Done.", native=Native("p", "m", {"thinking": SECRET}))
        calls = [(f"{SECRET}_invented", {}), ("plain", {"text": SECRET}), (f"{SECRET}_pro", {})]
        calls += [("open", {"text": "cats"}), ("open", {"text": "fail"})]
        return Reply("Let me look.", [ToolCall(*call) for call in calls])

    agent = Agent(app, "shop", model=ScriptedModel(script), instructions=SECRET)
    agent.tool(name="plain")(lambda text: text)
    agent.tool(name=f"{SECRET}_pro", when=lambda context: False, show=True)(lambda: SECRET)

    @agent.tool(name="open", show=True)
    def shown(text: str):
        if text == "fail":
            raise ToolError(SECRET)
        return text.upper()

    async with app.running():
        run = await agent.start("hi")
        # The two share each query, and begin at the same cursor.
        operator, user = await asyncio.gather(
            Screen().follow(run.events), Screen().follow(as_user(run), reconnecting=True)
        )
    assert operator.types.count("tool_result") == 5
    events = (await so_far(app, run.conversation_id)).events
    assert user.events == events
    calls = [event.call for event in events if event.call]
    assert [(call.name, call.arguments) for call in calls] == [
        ("plain", {}),
        ("open", {"text": "cats"}),
        ("open", {"text": "fail"}),
    ]
    results = [event.message for event in events if event.type == "tool_result"]
    assert [(each.call_id, each.text, each.is_error) for each in results] == [
        (calls[0].id, "", False),
        (calls[1].id, "CATS", False),
        (calls[2].id, "", True),
    ]
    assert events[-1].to_json().keys() == {"cursor", "type", "run_id", "state"}
    for at, event in enumerate(events):
        assert [each async for each in as_user(run)(after=event.cursor)] == events[at + 1 :]

    messages = await agent.messages(run.conversation_id, audience="user")
    assert as_shown(messages) == user.messages
    assert [each.id for each in messages] == list(dict.fromkeys(e.message_id for e in events[:-1]))
    assert await asyncio.to_thread(lambda: list(run.events_sync(audience="user"))) == events
    for read in (agent.events, Conversations(app).events):
        screen = Screen()
        await screen.follow(
            partial(read, run.conversation_id, audience="user"), lambda s: "run_ended" in s.types
        )
        assert screen.events == events
        with pytest.raises(InvalidInput, match='did you mean "user"'):
            read(run.conversation_id, audience="users")
    with pytest.raises(InvalidInput, match="audience"):
        await agent.messages(run.conversation_id, audience=None)


async def test_an_approval_shows_its_arguments_only_to_whom_it_asks(app):
    script = calling(("pay", {"to": "ann"}), ("wire", {"to": SECRET}), ("wipe", {}))
    agent = Agent(app, "shop", model=ScriptedModel(lambda m: "Done." if len(m) > 1 else script(m)))
    agent.tool(name="pay", approval=True, approver="user")(lambda to: to)
    agent.tool(name="wire", approval=True)(lambda to: to)
    agent.tool(name="wipe", approval=True, show=True)(lambda: "wiped")
    async with app.running():
        run = await agent.start("hi", partition="acme", owner="ann")
        waiting = {each.tool: each.id for each in await open_approvals(agent, 3)}
        before = await so_far(app, run.conversation_id)
        await agent.approve(waiting["pay"], arguments={"to": "bob"}, by=SECRET)
        await agent.approve(waiting["wire"], arguments={"to": f"{SECRET} too"}, by=SECRET)
        await agent.deny(waiting["wipe"], SECRET, by=SECRET)
        await run.result(timeout=30)
    calls = {event.call.name: event.call.id for event in before.events if event.call}
    asked = [event.approval for event in before.events if event.approval]
    assert {each.tool: (each.arguments, each.call_id) for each in asked} == {
        "pay": ({"to": "ann"}, calls["pay"]),
        "wire": ({}, calls["wire"]),
        "wipe": ({}, calls["wipe"]),
    }
    assert {(each.partition, each.owner) for each in asked} == {(None, None)}
    after = await so_far(app, run.conversation_id, before.cursor)
    states = sorted(event.approval.state for event in after.events if event.approval)
    assert states == ["approved", "approved", "denied"]


async def test_a_message_shows_once_its_guard_has_passed_it(app):
    agent, may_decide = Agent(app, "shop", model=ScriptedModel(lambda _: "Hello.")), asyncio.Event()

    @agent.step(on="message")
    async def guard(ctx: Context):
        ctx.emit("checking")
        await may_decide.wait()
        ctx.append(Message.note(SECRET))
        asked = (await ctx.messages())[-2].text
        if asked == f"{SECRET} fails":
            return Fail(SECRET)
        return Finish("I can't help.") if SECRET in asked else Next(agent.turn.new())

    file = Attachment.from_bytes(b"plans", "text/plain", name=SECRET)
    async with app.running():
        run = await agent.start("hi", conversation_id="c")
        screen = await Screen().follow(as_user(run), lambda screen: screen.events)
        assert [event.type for event in (await so_far(app, "c")).events] == ["data"]
        may_decide.set()
        await screen.follow(as_user(run))
        assert screen.types == ["data", "message", "text", "message", "run_ended"]
        refused = await agent.send("c", Message.user(SECRET, [file]))
        failed = await Screen().follow(as_user(await agent.send("c", f"{SECRET} fails")))
    end = failed.events[-1]
    assert (end.state, end.text) == ("failed", "Something went wrong, so there is no answer.")
    for conversation in ("c", await agent.fork("c")):
        shown = (await so_far(app, conversation)).messages
        assert [each.text for each in shown] == ["hi", "Hello.", "I can't help."]
    number = (await anext(refused.events())).cursor.partition("-")[0]
    with pytest.raises(NotFound):
        await agent.file("c", f"{number}-0-0")


async def test_the_model_cannot_say_what_no_check_has_passed(app):
    def script(messages):
        if len(messages) == 1:
            return Reply(SECRET, [ToolCall("look", {})])
        return "Fine." if messages[-1].role == "note" else SECRET

    checked = Agent(app, "checked", model=ScriptedModel(script))
    checked.tool(name="look")(lambda: SECRET)

    @checked.step(on="answer")
    async def check(ctx: Context):
        if (await ctx.messages())[-1].text == SECRET:
            ctx.append(Message.note(SECRET))
            return Next(checked.turn.new())
        return Finish()

    filtered = Agent(
        app, "filtered", model=ScriptedModel(lambda _: Reply(SECRET, finish="content_filter"))
    )
    thinker = Agent(
        app,
        "thinker",
        model=ScriptedModel(lambda _: f"<thinking>{SECRET}</thinking>Fine."),
        instructions="Reason in <thinking> tags.",
    )
    giver = Agent(app, "giver", model=ScriptedModel(calling(("transfer_to_thinker", {}))))
    giver.hand_off_to(thinker, show=True)
    expected = {
        checked: ["hi", "", "", "Fine."],
        filtered: ["hi"],
        giver: ["hi", "Let me look.", "", "Fine."],
    }
    async with app.running():
        for agent, texts in expected.items():
            run = await agent.start("hi")
            screen = await Screen().follow(as_user(run))
            assert [text for _, text in screen.messages] == texts
            assert screen.events == (await so_far(app, run.conversation_id)).events
            whole = await Conversations(app).get(run.conversation_id, whole=True)
            assert SECRET in whole.messages[-1 if agent is not checked else 1].text


class Verdict(BaseModel):
    ok: bool


async def test_text_streams_unless_it_must_fit_a_type(app):
    plain, typed = Speaker(app), Speaker(app, "typed", output=Verdict)
    async with app.running():
        run = await plain.agent.start("hi")
        plain.say("Well, ")
        screen = await Screen().follow(as_user(run), showing("Well, "))
        loaded = await so_far(app, run.conversation_id)
        assert (loaded.events, loaded.cursor) == (screen.events, screen.cursor)
        await run.cancel(SECRET)
        *_, kept, end = (await screen.follow(as_user(run))).events
        assert (kept.message.partial, kept.message.id) == (True, loaded.events[-1].message_id)
        assert (end.state, end.text) == ("cancelled", "The answer was stopped.")

        run = await typed.agent.start("hi", conversation_id="c")
        typed.say(SECRET, None, f"{SECRET} again")
        await Screen().follow(run.events, showing(f"{SECRET} again"))
        assert len((await so_far(app, "c")).events) == 1
        await run.cancel()
    assert (await typed.agent.messages("c"))[-1].text == f"{SECRET} again"
    async with app.running():  # The cancelled turn no longer listens to the speaker.
        typed.say('{"ok": true}', None)
        await (await typed.agent.resume(run.id)).result(timeout=30)
    shown = (await so_far(app, "c")).messages
    assert outline(shown) == [("user", "hi"), ("assistant", '{"ok":true}')]


async def test_files_come_by_reference_and_only_those_shown_can_be_fetched(app):
    def image(name):
        return Attachment.from_bytes(b"\x89PNG" + name.encode(), "image/png", name=name)

    script = calling(("draw", {}), ("scan", {}))
    agent = Agent(app, "shop", model=ScriptedModel(lambda m: "Ok." if len(m) > 1 else script(m)))
    agent.tool(name="scan")(lambda: image(SECRET))

    @agent.tool(show=True)
    async def draw(ctx: Context) -> Attachment:
        for done in range(600):  # More than one read gives.
            ctx.emit(done)
        return image("chart")

    linked = Attachment.from_url(f"https://files.invalid/{SECRET}.pdf")
    async with app.running():
        for conversation in ("c", "other"):
            asked = Message.user("hi", [linked, image("photo")])
            await (await agent.start(asked, conversation_id=conversation)).result(timeout=30)
    link, photo, chart = (file for each in (await so_far(app, "c")).messages for file in each.files)
    assert (link.name, link.size, link.reference) == ("file.pdf", None, None)
    assert (photo.name, photo.media_type, photo.size) == ("photo", "image/png", 9)
    assert await agent.file("c", photo.reference) == image("photo")
    assert await Conversations(app).file("c", chart.reference) == image("chart")

    run = photo.reference.partition("-")[0]
    assert chart.reference == f"{run}-2-0"
    for hidden in (
        f"{run}-3-0",
        f"{run}-0-0",
        f"{run}-0-2",
        f"{run}-999999999-0",
        "0-0-1",
        "",
        None,
    ):
        with pytest.raises(NotFound, match="has no file"):
            await agent.file("c", hidden)
    with pytest.raises(NotFound):
        await agent.file("other", photo.reference)


async def test_a_history_or_a_download_reads_a_large_file_once(app, monkeypatch):
    photo = Attachment.from_bytes(b"\x89PNG" * 100_000, "image/png")
    agent = Agent(app, "shop", model=ScriptedModel(lambda _: "Ok."))
    async with app.running():
        for _ in range(4):
            run = await agent.start(Message.user("hi", [photo]), conversation_id="c")
        await run.result(timeout=30)
    rows, news = [], reader.news_in
    monkeypatch.setattr(reader, "news_in", lambda row, by: rows.append(row) or news(row, by))
    messages = await agent.messages("c", audience="user")
    assert (len(messages), "".join(rows).count(photo.data)) == (8, 4)
    rows.clear()
    assert await agent.file("c", messages[0].files[0].reference) == photo
    assert "".join(rows).count(photo.data) == 1


async def test_a_long_history_is_read_whole_and_unmarked_calls_are_hidden(app, sql):
    agent = Agent(app, "shop", model=ScriptedModel(calling(("look", {}))))
    agent.tool(name="look", show=True)(lambda: "seen")
    async with app.running():
        await (await agent.start("hi", conversation_id="c")).result(timeout=30)
    # As an earlier release stored it.
    reply = replace((await agent.messages("c"))[1], marks=None)
    sql("update messages set body = %s where position = 1", json.dumps(reply.to_json()))
    sql(
        "insert into messages (conversation_id, position, run_id, body)"
        " select 'c', at, run_id, body from messages, generate_series(4, 249) at where position = 3"
    )
    sql("update runs set length = 250")
    history = await so_far(app, "c")
    assert not any(each.tool_calls or each.role == "tool" for each in history.messages)
    assert (len(history.messages), history.events[-1].type) == (249, "run_ended")
    assert await so_far(app, "c", history.cursor) == ([], history.cursor)
