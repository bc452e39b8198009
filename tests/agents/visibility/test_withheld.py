import pytest
from pydantic import BaseModel

from stepwell import Next
from stepwell.agents import (
    Agent,
    Anthropic,
    Compaction,
    Context,
    Conversations,
    Fail,
    Finish,
    Message,
    Native,
    OpenAIResponses,
    Reply,
    ToolCall,
)
from stepwell.testing import ScriptedServer
from tests.agents.visibility.witness import Witness, all_that_is_read, ended, in_turn, say


def checked(app, model, on_secret="again", **options):
    agent = Agent(app, "shop", model=model, **options)
    agent.tool(name="look")(lambda: "found " * 300)

    @agent.step(on="answer")
    async def check(ctx: Context):
        answer = (await ctx.messages())[-1].text
        if "secret" not in answer:
            return Finish()
        if on_secret == "again":
            ctx.append(Message.note(f"You said {answer.upper()}. Try again."))
        return {"again": Next(agent.turn.new()), "replace": Finish("***"), "fail": Fail("no")}[
            on_secret
        ]

    return agent


@pytest.mark.parametrize(
    ("on_secret", "answer"), [("again", ["ok"]), ("replace", ["***"]), ("fail", [])]
)
async def test_an_answer_that_did_not_pass_reaches_no_reader_later_run_or_fork(
    app, on_secret, answer
):
    agent = checked(app, model := Witness(in_turn("a secret")), on_secret)
    async with app.running():
        await say(agent, "hi")
        if on_secret == "again":
            assert model.last == ["hi", "a secret", "You said A SECRET. Try again."]
        for conversation in (await agent.fork("c"), "c"):
            await say(agent, "more", conversation)
            assert model.last == ["hi", *answer, "more"]
            assert "secret" not in await all_that_is_read(agent, conversation)
    entries = (await Conversations(app).get("c", whole=True)).entries
    assert [each.message.text for each in entries if each.withheld] == ["a secret"]


async def test_a_resumed_run_is_not_shown_the_answer_that_failed_its_check(app):
    agent = checked(app, model := Witness(in_turn("a secret")), "fail")
    async with app.running():
        await ended(run := await agent.start("hi"))
        assert await ended(await agent.resume(run.id)) == "ok"
    assert model.last == ["hi"]


async def test_what_the_check_never_sees_stays_within_its_run(app):
    thought = Native("custom", "m", {"thinking": "secret thought"})
    calling = Reply("a secret aside", [ToolCall("look", {})], native=thought)
    agent = checked(app, model := Witness(in_turn(calling, Reply("fine", native=thought))))
    async with app.running():
        await say(agent, "hi")
        assert model.saw("a secret aside")
        assert model.saw("secret thought")
        await say(agent, "more")
    assert not model.saw("secret", since=2)
    assert [call.name for call in model.prompts[-1][1].tool_calls] == ["look"]
    read = await all_that_is_read(agent)
    assert ("secret" in read, '"tool_call"' in read) == (False, True)
    assert "a secret aside" in str(await Conversations(app).export("c", whole=True))


async def test_a_summary_within_the_run_is_not_written_from_unchecked_text(app):
    look = Reply("a secret aside", [ToolCall("look", {})])
    writer, model = Witness(lambda _: "the gist"), Witness(in_turn("a secret", look, look, look))
    agent = checked(app, model, compaction=Compaction(above=600, keep=0, model=writer))
    async with app.running():
        await say(agent, "hi")
        await say(agent, "more")
    assert writer.saw("found")
    assert not writer.saw("secret")
    assert not writer.saw("SECRET")
    assert model.last[0].endswith("the gist")
    assert "secret" not in str(model.last).lower()


async def test_the_agent_that_takes_over_is_not_shown_what_the_first_ones_check_refused(app):
    leave = Reply("a secret aside", [ToolCall("transfer_to_billing", {})])
    triage = checked(app, Witness(in_turn("a secret", leave)))
    triage.hand_off_to(Agent(app, "billing", model=(model := Witness())))
    async with app.running():
        assert await say(triage, "hi") == "ok"
    assert "secret" not in str(model.last).lower()


async def test_later_runs_are_not_shown_the_answers_that_did_not_fit(app):
    class Count(BaseModel):
        n: int

    model = Witness(in_turn("many", '{"n": 1}', '{"n": 2}'))
    agent = Agent(app, "shop", model=model, output=Count)
    async with app.running():
        assert [(await say(agent, text)).n for text in ("hi", "more")] == [1, 2]
    assert model.last == ["hi", '{"n": 1}', "more"]


@pytest.mark.parametrize(
    ("kind", "reasoning"), [(Anthropic, {"thinking": True}), (OpenAIResponses, {"effort": "low"})]
)
async def test_providers_accept_what_is_left_and_get_no_copy_with_signed_reasoning(
    app, kind, reasoning
):
    script = in_turn(Reply("a secret aside", [ToolCall("look", {})]), "a secret")
    with ScriptedServer(script) as server:
        agent = checked(app, kind("scripted", base_url=server.base_url, api_key="k", **reasoning))
        async with app.running():
            assert [await say(agent, text) for text in ("hi", "more")] == ["ok", "ok"]
    assert server.refusals == []
    assert ["secret" in str(each) for each in server.requests] == [False, True, True, False]
