"""Typed results, and answers that the output limit cuts short."""

from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, field_validator

from stepwell import ConfigError, InvalidInput
from stepwell.agents import Agent, Context, Finish, OpenAIChat, Reply, RunFailed, ToolCall, Usage
from stepwell.agents.client.conversations import Conversations
from stepwell.testing import ScriptedModel, ScriptedServer
from tests.agents.models.canned import FORMATS
from tests.agents.scripts import outline


class Ticket(BaseModel):
    urgency: int = Field(ge=1, le=3)
    due: date = Field(alias="dueOn")


class Tree(BaseModel):
    branches: list["Tree"] = []


@dataclass
class Point:
    x: int


GOOD = '{"urgency": 2, "dueOn": "2030-01-02"}'
TICKET = Ticket(urgency=2, dueOn=date(2030, 1, 2))


def saying(*answers):
    waiting = list(answers)
    return lambda messages: waiting.pop(0)


async def result_of(agent):
    async with agent.app.running():
        return await (await agent.start("hi", conversation_id="c")).result(timeout=30)


@pytest.mark.parametrize(
    ("kind", "answer", "expected"),
    [
        (Ticket, GOOD, TICKET),
        (Ticket, f"```json\n{GOOD}\n```\n", TICKET),
        (Point, '{"x": 1}', Point(1)),
        (Tree, '{"branches": [{}]}', Tree(branches=[Tree()])),
        (list[Point], '{"value": [{"x": 1}]}', [Point(1)]),
        (Literal["yes", "no"], '{"value": "no"}', "no"),
        (Point | None, '{"value": null}', None),
        (list[str], r'{"value": ["\u0000", "\ud800"]}', ["\0", "\ud800"]),
    ],
    ids=range(8),
)
async def test_the_result_has_the_agents_type(app, kind, answer, expected):
    def script(messages, request):
        assert request.output_schema["type"] == "object"
        return answer

    result = await result_of(Agent(app, "shop", model=ScriptedModel(script), output=kind))
    assert (result.output, type(result.output), result.turns) == (expected, type(expected), 1)


@pytest.mark.parametrize("kind", FORMATS.values())
async def test_a_misfit_is_asked_for_again_and_readers_never_get_it(app, kind):
    answers = saying(Reply("", [ToolCall("look")]), "Sure!", GOOD.replace("2,", "9,"), GOOD)
    with ScriptedServer(answers) as server:
        model = kind("scripted", base_url=server.base_url, stream=True)
        agent = Agent(app, "shop", model=model, output=Ticket)
        agent.tool(name="look")(lambda: "seen")
        result = await result_of(agent)
    assert (result.output, result.turns, server.refusals) == (TICKET, 4, [])
    assert "urgency: Input should be less than or equal to 3" in str(server.requests[-1])
    assert outline(await agent.messages("c"))[2:] == [("tool", "seen"), ("assistant", GOOD)]
    (run,) = (await Conversations(app).get("c")).runs
    events = [event async for event in agent.run(run.id).events()]
    assert "".join(event.text for event in events if event.type == "text") == GOOD


@pytest.mark.parametrize("retries", [0, 2])
async def test_the_retries_are_bounded_and_a_resumed_run_has_them_all_again(app, retries):
    asked = []
    model = ScriptedModel(lambda messages: asked.append(1) or "")
    agent = Agent(app, "shop", model=model, output=Ticket, output_retries=retries)
    async with app.running():
        run = await agent.start("hi")
        for runs in (1, 2):
            with pytest.raises(RunFailed, match=rf"\(output\): none of {retries + 1} answers"):
                await run.result(timeout=30)
            assert len(asked) == runs * (retries + 1)
            run = await agent.resume(run.id) if runs == 1 else run


async def test_a_broken_validator_costs_one_call(app):
    class Broken(BaseModel):
        x: int

        @field_validator("x")
        @classmethod
        def check(cls, x):
            return {}[x]

    agent = Agent(app, "shop", model=ScriptedModel(saying('{"x": 1}')), output=Broken)
    with pytest.raises(RunFailed, match=r"\(output\): a validator .* KeyError"):
        await result_of(agent)


async def test_a_type_whose_json_is_not_read_back_as_it_still_gives_its_value(app):
    class Price(BaseModel):
        why: str = Field(exclude=True)
        cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]

    model = ScriptedModel(saying('{"why": "Rare.", "cents": 2}'))
    price = (await result_of(Agent(app, "shop", model=model, output=Price))).output
    assert (price.why, price.cents) == ("Rare.", 200)


async def test_a_runaway_number_is_asked_for_again(app):
    model = ScriptedModel(saying(f'{{"x": {"9" * 5000}}}', '{"x": 9}'))
    assert (await result_of(Agent(app, "shop", model=model, output=Point))).output == Point(9)


@pytest.mark.parametrize("finish", [Finish(), Finish(TICKET)], ids=["accepts", "gives"])
async def test_an_answer_step_sees_only_answers_that_fit(app, finish):
    agent = Agent(app, "shop", model=ScriptedModel(saying("no", GOOD)), output=Ticket)
    seen = []

    @agent.step(on="answer")
    async def check(ctx: Context):
        seen.append((await ctx.messages())[-1].text)
        return finish

    assert ((await result_of(agent)).output, seen) == (TICKET, [GOOD])


async def test_a_step_cannot_finish_with_another_type(app):
    agent = Agent(app, "shop", model=ScriptedModel(saying()), output=Ticket)
    agent.step(on="message", name="guard")(lambda ctx: Finish("No."))
    with pytest.raises(RunFailed, match=r"\(step\).* the agent's output type"):
        await result_of(agent)


async def test_a_result_stored_for_an_older_type_is_refused_clearly(app, make_app):
    agent = Agent(app, "shop", model=ScriptedModel(saying(GOOD)), output=Ticket)
    async with app.running():
        await (run := await agent.start("hi")).result(timeout=30)
    newer = Agent(make_app(), "shop", model=ScriptedModel(saying()), output=Point)
    with pytest.raises(InvalidInput, match="not of shop's type: x: Field required"):
        await newer.run(run.id).result()


@pytest.mark.parametrize("kind", [ScriptedModel, 3, {"type": "object"}, "Ticket"], ids=range(4))
def test_a_type_with_no_schema_is_refused(app, kind):
    with pytest.raises(ConfigError, match="output must be a type"):
        Agent(app, "shop", model=ScriptedModel(saying()), output=kind)


CUT = Reply("The first half", usage=Usage(5, 3), finish="length")


async def test_a_cut_answer_fails_its_run_is_kept_as_partial_and_can_be_resumed(app):
    with ScriptedServer(saying(CUT, "The whole")) as server:
        agent = Agent(app, "shop", model=OpenAIChat("scripted", base_url=server.base_url))
        async with app.running():
            run = await agent.start("hi")
            with pytest.raises(RunFailed, match=r"\(model\): .* max_tokens") as failure:
                await run.result(timeout=30)
            kept = (await agent.messages(run.conversation_id))[-1]
            resumed = await (await agent.resume(run.id)).result(timeout=30)
    assert (kept.text, kept.partial, failure.value.usage.total_tokens) == (CUT.text, True, 8)
    assert (resumed.output, server.refusals) == ("The whole", [])


@pytest.mark.parametrize("finish", ["content_filter", "refusal"])
async def test_an_answer_that_the_provider_stopped_is_not_taken_for_a_whole_one(app, finish):
    agent = Agent(app, "shop", model=ScriptedModel(saying(Reply("First, take", finish=finish))))
    with pytest.raises(RunFailed, match=rf"\(model\): .* filter \({finish}\)"):
        await result_of(agent)
    assert (await agent.messages("c"))[-1].partial


async def test_a_cut_answer_does_not_slip_past_the_answer_step(app):
    agent = Agent(app, "shop", model=ScriptedModel(saying(CUT)))
    agent.step(on="answer", name="check")(lambda ctx: Finish())
    with pytest.raises(RunFailed, match="cut at the output limit"):
        await result_of(agent)
    assert outline(await agent.messages("c")) == [("user", "hi")]
