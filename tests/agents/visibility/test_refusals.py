import asyncio

import pytest

from stepwell import Next
from stepwell.agents import (
    Agent,
    Compaction,
    Context,
    Conversations,
    Fail,
    Finish,
    Message,
    ModelError,
)
from tests.agents.scripts import calling, outline
from tests.agents.visibility.witness import Witness, ended, say


def guarded(app, model, verdicts, **options):
    """An agent whose guard passes every message but those that `verdicts` has a function for."""
    agent = Agent(app, "shop", model=model, **options)

    @agent.step(on="message", max_attempts=1)
    async def guard(ctx: Context):
        text = (await ctx.messages())[-1].text
        if text not in verdicts:
            return Next(agent.turn.new())
        ctx.append(Message.note(f"about {text}"))
        verdict = verdicts[text]()
        return await verdict if asyncio.iscoroutine(verdict) else verdict

    return agent


async def test_however_a_step_ends_a_run_before_its_turn_the_model_never_sees_the_message(app):
    verdicts = {
        "finished": lambda: Finish("No."),
        "failed": lambda: Fail("No."),
        "raised": lambda: 1 / 0,
        "misused": lambda: None,
        "chained": lambda: Next(second.new()),
    }
    agent = guarded(app, model := Witness(), verdicts)
    second = agent.step(name="second")(lambda ctx: Finish("No."))
    async with app.running():
        for text in ["first", *verdicts, "last"]:
            await say(agent, text)
    assert model.last == ["first", "ok", "last"]
    read = outline(await agent.messages("c"))
    assert [text for role, text in read if role == "user"] == ["first", *verdicts, "last"]
    assert read.count(("assistant", "No.")) == 2
    entries = (await Conversations(app).get("c")).entries
    assert [each.message.text for each in entries if not each.refused] == [*model.last, "ok"]


async def test_an_answer_from_a_step_is_kept_if_the_step_says_so(app):
    agent = guarded(app, model := Witness(), {"hours?": lambda: Finish("9 to 5", keep=True)})
    async with app.running():
        assert await say(agent, "hours?") == "9 to 5"
        await say(agent, "thanks")
    assert model.last == ["hours?", "about hours?", "9 to 5", "thanks"]


async def test_a_guard_that_judges_the_whole_transcript_is_not_shown_what_it_refused(app):
    model = Witness(lambda messages: "ABUSE" if "rude" in str(messages) else "OK")
    agent = Agent(app, "shop", model=model)

    @agent.step(on="message")
    async def guard(ctx: Context):
        verdict = await ctx.complete(await ctx.messages())
        return Next(agent.turn.new()) if verdict.text == "OK" else Finish("No.")

    async with app.running():
        assert [await say(agent, text) for text in ("rude", "polite")] == ["No.", "OK"]


async def test_a_message_is_hidden_if_it_is_interrupted_at_its_guard_and_not_at_its_turn(app):
    reached = asyncio.Queue()

    async def hang():
        reached.put_nowait(None)
        await asyncio.Event().wait()

    model = Witness(lambda messages: hang() if messages[-1].text == "passed" else "ok")
    agent = guarded(app, model, {"unjudged": hang})
    async with app.running():
        await agent.start("unjudged", conversation_id="c")
        await reached.get()
        await agent.send("c", "passed", if_busy="interrupt")
        await reached.get()
        await ended(await agent.send("c", "last", if_busy="interrupt"))
    assert model.last == ["passed", "last"]
    assert len(await agent.messages("c")) == 4


@pytest.mark.parametrize(
    ("sender_knows", "node_has", "shown"),
    [
        (True, True, ["last"]),
        (False, True, ["last"]),
        (True, False, ["last"]),
        (False, False, ["early", "last"]),
    ],
)
async def test_a_message_that_is_cancelled_before_any_step_is_hidden_if_either_side_has_a_guard(
    make_app, sender_knows, node_has, shown
):
    model = Witness()
    sender, node = (
        guarded(make_app(), model, {}) if has else Agent(make_app(), "shop", model=model)
        for has in (sender_knows, node_has)
    )
    await (await sender.start("early", conversation_id="c")).cancel()
    async with node.app.running():
        await say(node, "last")
    assert model.last == shown


async def test_a_fork_hides_what_was_refused_and_what_is_still_with_its_guard(app):
    reached = asyncio.Event()

    async def hang():
        reached.set()
        await asyncio.Event().wait()

    agent = guarded(app, model := Witness(), {"rude": lambda: Finish("No."), "slow": hang})
    async with app.running():
        for text in ("first", "rude"):
            await say(agent, text)
        slow = await agent.send("c", "slow")
        await reached.wait()
        for at in (1, 2, -1):
            copy = await agent.fork("c", at=at)
            for text in ("second", "third"):
                await say(agent, text, copy)
            assert model.last == ["first", "ok", "second", "ok", "third"]
        await slow.cancel()


@pytest.mark.parametrize("passes_at_last", [True, False])
async def test_the_guard_of_a_resumed_run_has_the_last_word(app, passes_at_last):
    outage = []

    def script(messages):
        if outage:
            raise outage.pop()
        return "ok"

    verdicts = {"hi": lambda: Fail("No.")} if passes_at_last else {}
    outage += [] if passes_at_last else [ModelError("wrong key")]
    agent = guarded(app, model := Witness(script), verdicts)
    async with app.running():
        await ended(run := await agent.start("hi", conversation_id="c"))
        verdicts.clear() if passes_at_last else verdicts.update(hi=lambda: Finish("No."))
        await ended(await agent.resume(run.id))
        await say(agent, "last")
    assert model.last == (["hi", "ok", "last"] if passes_at_last else ["last"])


async def test_a_refusal_on_resuming_also_hides_what_the_first_runs_steps_added(app):
    def script(messages):
        if messages[-1].role == "note":
            raise ModelError("wrong key")
        return "ok"

    verdicts = {"hi": lambda: Next(agent.turn.new())}
    agent = guarded(app, model := Witness(script), verdicts)
    async with app.running():
        await ended(run := await agent.start("hi", conversation_id="c"))
        verdicts["hi"] = lambda: Finish("No.")
        await ended(await agent.resume(run.id))
        await say(agent, "last")
    assert model.last == ["last"]


async def test_a_summary_has_nothing_of_a_refusal_and_keeps_its_place(app):
    writer = Witness(lambda messages: "the gist")
    compaction = Compaction(above=300, keep=0, model=writer)
    verdicts = {"rude": lambda: Finish("Never.")}
    agent = guarded(app, model := Witness(), verdicts, compaction=compaction)
    async with app.running():
        for text in ("rude", "a" * 1000, "rude", "b" * 1000, "rude", "last"):
            await say(agent, text)
    assert writer.saw("a" * 1000)
    assert not any(each.saw(word) for each in (model, writer) for word in ("rude", "Never."))
    assert model.last[0].endswith("the gist")
    assert model.last[-1] == "last"
    assert "a" * 1000 not in model.last


async def test_the_agent_that_takes_over_is_not_shown_a_refused_message(app):
    from_triage = Witness(calling(("transfer_to_billing", {})))
    triage = guarded(app, from_triage, {"rude": lambda: Finish("No.")})
    triage.hand_off_to(Agent(app, "billing", model=(model := Witness())))
    async with app.running():
        for text in ("rude", "my invoice", "thanks"):
            await say(triage, text)
    assert model.saw("my invoice")
    assert not model.saw("rude")
