import asyncio
import json
from functools import partial

import pytest

from stepwell import InvalidInput, Next, NotFound
from stepwell.agents import Agent, Context, Conversations, Finish, Message, ModelError
from stepwell.agents.events import news
from stepwell.testing import ScriptedModel
from tests.agents.events.speaker import Speaker, showing
from tests.agents.screen import Screen, as_shown
from tests.agents.scripts import calling, echo, open_approvals
from tests.support.waiting import until


async def test_a_run_is_told_in_order_and_from_any_cursor(app):
    agent = Agent(app, "shop", model=ScriptedModel(calling(("look", {}), ("pay", {"n": 1}))))
    agent.tool(name="look")(lambda: "seen")
    agent.tool(name="pay", approval=True)(lambda n: "paid")
    async with app.running():
        run = await agent.start("hi")
        await agent.approve((await open_approvals(agent, 1))[0].id, by="ops")
        await run.result(timeout=30)

    events = [event async for event in run.events()]
    told = [event for event in events if not event.approval]
    assert [(event.type, event.text) for event in told] == [
        ("message", "hi"),
        ("text", "Let me look."),
        ("message", ""),
        ("tool_call", ""),
        ("tool_call", ""),
        ("tool_result", "seen"),
        ("tool_result", "paid"),
        ("text", "seen | paid"),
        ("message", ""),
        ("run_ended", ""),
    ]
    asked, decided = (event for event in events if event.approval)
    assert (asked.type, decided.type) == ("approval_requested", "approval_decided")
    assert events.index(told[4]) < events.index(asked) < events.index(decided)
    assert events.index(decided) < events.index(told[6])
    assert (decided.approval.state, decided.approval.by) == ("approved", "ops")
    assert (told[4].call.arguments, told[-1].output) == ({"n": 1}, "seen | paid")
    for at, event in enumerate(events):
        assert [each async for each in run.events(after=event.cursor)] == events[at + 1 :]
        assert json.loads(json.dumps(event.to_json()))["run_id"] == run.id
    assert await asyncio.to_thread(lambda: list(run.events_sync())) == events


async def test_text_is_shown_as_it_streams_in_few_rows_that_the_commit_removes(app, sql):
    speaker, words = Speaker(app), [f"w{n} " for n in range(2000)]
    async with app.running():
        run = await speaker.agent.start("hi")
        speaker.say(*words[:1000])
        screen = await Screen().follow(run.events, showing("".join(words[:1000])))
        speaker.say(*words[1000:])
        await screen.follow(run.events, showing("".join(words)))
        assert sql.value("select count(*) from drafts") == 2
        late = await Screen().follow(run.events, showing("".join(words)))
        speaker.say("end", None)
        for each in (screen, late):
            await each.follow(run.events)
            assert each.messages[-1] == ("assistant", "".join(words) + "end")
            assert "reset" not in each.types
    assert sql("select from drafts") == []


async def test_odd_characters_stream(app):
    speaker = Speaker(app)
    async with app.running():
        run = await speaker.agent.start("hi")
        speaker.say('a\x00"\\', "\ud83d", "\ude00", "\udc00é")
        screen = await Screen().follow(run.events, lambda screen: screen.draft.endswith("é"))
        await run.cancel()
        await screen.follow(run.events)
    assert "\U0001f600" in screen.messages[-1][1]
    assert screen.messages == as_shown(await speaker.agent.messages(run.conversation_id))


async def test_a_retry_takes_back_its_text_even_from_a_reader_that_was_away(app):
    speaker = Speaker(app)
    async with app.running():
        run = await speaker.agent.start("hi")
        speaker.say("Yes, ")
        present, away = [await Screen().follow(run.events, showing("Yes, ")) for _ in range(2)]
        speaker.say(ModelError("cut", retryable=True, retry_after=0.01), "No, ")
        await present.follow(run.events, showing("No, "))
        speaker.say("sorry.", None)
        for screen in (present, away):
            await screen.follow(run.events)
            assert screen.messages[-1] == ("assistant", "No, sorry.")
            assert screen.types.count("reset") == 1


async def test_a_failed_run_takes_back_its_text(app, sql):
    speaker = Speaker(app)
    async with app.running():
        run = await speaker.agent.start("hi")
        speaker.say("Yes, ")
        screen = await Screen().follow(run.events, showing("Yes, "))
        speaker.say(ModelError("refused", status=400))
        await screen.follow(run.events)
    assert screen.types[-2:] == ["reset", "run_ended"]
    assert (screen.events[-1].state, screen.events[-1].reason) == ("failed", "model")
    assert sql("select from drafts") == []


async def test_a_reader_survives_the_loss_of_the_drafts(app, sql):
    """A crash of PostgreSQL empties the table."""
    speaker = Speaker(app)
    async with app.running():
        run = await speaker.agent.start("hi")
        speaker.say("a" * 600)
        screen = await Screen().follow(run.events, showing("a" * 600))
        sql("truncate drafts")
        speaker.say("b")
        await until(lambda: sql("select from drafts"))
        speaker.say(None)
        await screen.follow(run.events)
    assert screen.messages[-1] == ("assistant", "a" * 600 + "b")


async def test_neither_notes_nor_unchecked_answers_reach_a_reader(app):
    async def script(messages):
        yield "secret" if len(messages) == 1 else "fine"
        await asyncio.sleep(0.2)  # Long enough for a draft.

    agent = Agent(app, "shop", model=ScriptedModel(script))

    @agent.step(on="answer")
    async def check(ctx: Context) -> Next | Finish:
        if (await ctx.messages())[-1].text == "fine":
            return Finish()
        ctx.append(Message.note("No secret, please."))
        return Next(agent.turn.new())

    async with app.running():
        screen = await Screen().follow((await agent.start("hi")).events)
    assert screen.messages == [("user", "hi"), ("assistant", "fine")]
    assert "secret" not in str(screen.events)


async def test_a_conversations_events_go_on_from_a_snapshot_and_over_many_runs(app):
    agent = Agent(app, "shop", model=ScriptedModel(echo))
    async with app.running():
        await (await agent.start("first", conversation_id="c")).result(timeout=30)
        snapshot = await Conversations(app).get("c")
        for n in range(12):
            await agent.send("c", str(n))
        screen = await Screen(snapshot.cursor).follow(
            partial(agent.events, "c"), lambda screen: screen.types.count("run_ended") == 12
        )
    assert as_shown(snapshot.messages) + screen.messages == as_shown(await agent.messages("c"))


async def test_a_run_longer_than_one_read_is_told_whole(app):
    agent = Agent(app, "shop", model=ScriptedModel(calling(*[("look", {})] * 120)))
    agent.tool(name="look")(lambda: "seen")
    async with app.running():
        run = await agent.start("hi")
        await run.result(timeout=30)
    screen = await Screen().follow(run.events)
    assert screen.messages == as_shown(await agent.messages(run.conversation_id))


async def test_a_cancelled_calls_result_names_its_call_in_a_fork_too(app):
    agent = Agent(app, "shop", model=ScriptedModel(calling(("pay", {}), ("pay", {}))))
    agent.tool(name="pay", approval=True)(lambda: "paid")
    async with app.running():
        for _ in range(2):
            run = await agent.start("hi", conversation_id="c")
            await open_approvals(agent, 2)
            await run.cancel()
    (run,) = (await Conversations(app).get(await agent.fork("c"))).runs

    events = [event async for event in agent.run(run.id).events()]
    calls = [event.call.id for event in events if event.type == "tool_call"]
    assert len(calls) == 4
    assert [event.message.call_id for event in events if event.type == "tool_result"] == calls
    for at, event in enumerate(events):
        assert [each async for each in agent.run(run.id).events(event.cursor)] == events[at + 1 :]


async def test_many_readers_share_one_query(app, monkeypatch):
    agent, sizes, look = Agent(app, "shop", model=ScriptedModel(echo)), [], news.read_rows
    monkeypatch.setattr(news, "read_rows", lambda keys: sizes.append(len(keys)) or look(keys))
    runs = [await agent.start(str(n)) for n in range(30)]
    readers = asyncio.gather(*(Screen().follow(run.events) for run in runs * 3))
    assert await until(lambda: sizes[:1]) == [30]
    async with app.running():
        assert [s.messages[-1][1] for s in await readers] == [
            f"You said: {n}" for n in range(30)
        ] * 3


async def test_wrong_ids_and_cursors_are_refused(app):
    agent, other = (Agent(app, name, model=ScriptedModel(echo)) for name in ("shop", "other"))
    await agent.start("hi", conversation_id="c")
    with pytest.raises(InvalidInput, match="cursor of an event"):
        agent.events("c", after="7")
    for events in (agent.events("nope"), agent.run("c.nope").events()):
        with pytest.raises(NotFound):
            await anext(events)

    with pytest.raises(NotFound, match=r"other has no conversation 'c'.*another agent's"):
        await anext(other.events("c"))

    events = agent.events("c")
    await anext(events)
    await Conversations(app).delete("c")
    with pytest.raises(NotFound, match="deleted"):
        await anext(events)
