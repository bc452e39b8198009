"""A durable agent as the candidate of a trial."""

from dataclasses import replace

import pydantic_ai
import pytest
from pydantic_ai import ModelRetry, RunContext, TextOutput
from pydantic_ai.capabilities import Hooks, ProcessHistory
from pydantic_ai.exceptions import SkipModelRequest
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.fallback import FallbackModel

from stepwell.agents import Agent, Message, ModelError, Reply, ToolCall
from stepwell.pydantic_ai import current_context, durable
from stepwell.testing import ScriptedModel
from tests.pydantic_ai.agents.serving import served

__all__ = ["served"]


def shopping(messages):
    """Has each of its two kinds of call refused once."""
    step = sum(bool(each.tool_calls) for each in messages) % 4
    return Reply("", [ToolCall("look_up" if step < 2 else "final_result", {"order": step % 2})])


def shop(model, ran, instructions="Help", system="Be kind."):
    def look_up(order: int) -> str:
        ran.append("tool")
        if not order:
            raise ModelRetry("There is no such order.")
        return "shipped"

    def conclude(order: int) -> int:
        ran.append("output")
        if not order:
            raise ModelRetry("Name the order.")
        return order

    def without_old_results(messages):
        def aged(part):
            return replace(part, content="(old)") if part.part_kind == "tool-return" else part

        return [replace(m, parts=list(map(aged, m.parts))) for m in messages[:-1]] + messages[-1:]

    hooks = Hooks()

    @hooks.on.before_model_request
    async def leave_a_note(ctx, request):
        current_context().append(Message.note(f"Step {ctx.run_step}."))
        return request

    @hooks.on.run_error
    async def alarm(ctx, *, error):
        ran.append("alarm")
        raise error

    agent = pydantic_ai.Agent(
        model,
        deps_type=str,
        system_prompt=system,
        tools=[look_up],
        output_type=conclude,
        capabilities=[ProcessHistory(without_old_results), hooks],
    )

    @agent.instructions
    def for_this_step(ctx: RunContext[str]) -> str:
        return f"{instructions} {ctx.deps}, in step {ctx.run_step} after {ctx.usage.requests}."

    return agent


def bodies(server):
    taken = sorted(map(str, server.requests))
    server.requests.clear()
    return taken


@pytest.mark.parametrize("name", ["support", "candidate"])
async def test_an_unchanged_candidate_sends_what_was_sent_and_runs_nothing(app, served, name):
    model, ran = served(shopping), []
    agents = {
        each: durable(app, each, shop(model, ran), context=str) for each in ("support", "candidate")
    }
    async with app.running():
        run = await agents["support"].start("Where is it?", context="Ann")
        await run.result(timeout=30)
        run = await agents["support"].send(run.conversation_id, "And now?", context="Bob")
        await run.result(timeout=30)
    sent = bodies(served.servers[0])
    ran.clear()

    report = await (await agents[name].try_on("support")).report(timeout=30)
    assert (report.same, report.turns, report.problems) == (8, 8, {})
    assert bodies(served.servers[0]) == sent
    assert ran == []


async def test_an_edit_reaches_the_model_unless_a_stored_system_prompt_hides_it(app, served):
    def broken(messages):
        raise ModelError("down", status=500)

    support = durable(app, "support", shop(served(shopping), []), context=str)
    model = FallbackModel(served(broken), served(lambda messages: Reply("No.")))
    candidate = durable(app, "candidate", shop(model, [], "Refuse", "Be curt."), context=str)
    async with app.running():
        await (await support.start("Where is it?", context="Ann")).result(timeout=30)
        trial = await candidate.try_on("support")
        report = await trial.report(timeout=30)
    assert (report.differences, report.spent.turns) == ({"now_answers": 4}, 8)
    assert [
        turn.instructions for turn in sorted(await trial.turns(), key=lambda t: t.position)
    ] == [
        f"{'Be kind.' if step else 'Be curt.'}\n\nRefuse Ann, in step {step + 1} after {step}."
        for step in range(4)
    ]


async def test_a_plain_agents_turns_can_be_tried(app, served):
    def look_up(order: int) -> str:
        return "shipped"

    def script(messages, request):
        seen.append((request.instructions, [each.text for each in messages]))
        return Reply("Soon.") if messages[-1].role == "tool" else shopping(messages)

    support, seen = Agent(app, "support", model=ScriptedModel(script), instructions="Help."), []
    support.tool(look_up)
    theirs = pydantic_ai.Agent(served(script), system_prompt="Help.", tools=[look_up])
    candidate = durable(app, "candidate", theirs)
    async with app.running():
        await (await support.start("Where is it?")).result(timeout=30)
        assert (await (await candidate.try_on("support")).report(timeout=30)).same == 2
    assert sorted(seen[2:]) == seen[:2]


@pytest.mark.parametrize(
    ("made_up", "reason"),
    [
        (TextPart("Soon."), "a hook has given an output"),
        (ToolCallPart("look_up"), "the loop called tools without asking a model"),
        ("submit", "a hook has given an output"),
        ("call", "a hook has called a tool"),
    ],
)
async def test_nothing_runs_for_a_hook_that_answers_in_the_models_place(app, made_up, reason):
    def look_up() -> None:
        ran.append("tool")

    def conclude(text: str) -> str:
        ran.append("output")
        return text

    hooks, ran = Hooks(), []

    @hooks.on.before_model_request
    async def answer(ctx, request):
        if made_up == "submit":
            await ctx.submit_output("final_result", {"text": "Soon."})
        elif made_up == "call":
            await ctx.tool_manager.handle_call(ToolCallPart("look_up"))
        raise SkipModelRequest(ModelResponse([made_up]))

    support = Agent(app, "support", model=ScriptedModel(lambda messages: Reply("Soon.")))
    theirs = pydantic_ai.Agent(
        "test", tools=[look_up], output_type=[TextOutput(conclude), conclude], capabilities=[hooks]
    )
    candidate = durable(app, "candidate", theirs)
    async with app.running():
        await (await support.start("Where is it?")).result(timeout=30)
        report = await (await candidate.try_on("support")).report(timeout=30)
    [problem] = report.problems
    assert reason in problem
    assert (report.failed, ran) == (1, [])
