"""Durable agents and our own, working together."""

import pydantic_ai
import pytest

from stepwell import Next
from stepwell.agents import Agent, Context, Message, Reply, ToolCall
from stepwell.pydantic_ai import durable
from stepwell.testing import ScriptedModel
from tests.agents.scripts import echo
from tests.pydantic_ai.agents.serving import served

__all__ = ["served"]


def relaying(tool, **arguments):
    def script(messages, request):
        if any(each.tool_name == tool for each in messages):
            return f"{request.instructions}: {messages[-1].text}"
        return Reply("", [ToolCall(tool, arguments)])

    return script


@pytest.fixture
def theirs(app, served):
    return lambda name, script: durable(
        app, name, pydantic_ai.Agent(served(script), system_prompt=name)
    )


@pytest.fixture
def ours(app):
    return lambda name, script: Agent(app, name, model=ScriptedModel(script), instructions=name)


async def test_agents_of_both_kinds_fan_out_hand_off_and_delegate(app, ours, theirs):
    front = ours("front", relaying("transfer_to_back"))
    back = theirs("back", relaying("expert", request="Why?"))
    expert = ours("expert", relaying("scholar", request="How?"))
    scholar = theirs("scholar", relaying("fetch", page=3))
    porter = theirs("porter", relaying("transfer_to_clerk"))
    lead = theirs("lead", echo)
    front.hand_off_to(back)
    back.delegate_to(expert, name="expert", description="Knows.")
    expert.delegate_to(scholar, name="scholar", description="Reads.")
    porter.hand_off_to(ours("clerk", lambda messages, request: request.instructions))

    @scholar.tool
    async def fetch(page: int) -> str:
        return f"page {page}"

    @lead.step(on="message")
    async def plan(ctx: Context) -> Next:
        return Next(front.new("Go"), porter.new("Go"), then=merge.new())

    @lead.step
    async def merge(ctx: Context) -> Next:
        ctx.append(Message.user(" & ".join(each.result for each in await ctx.upstream())))
        return Next(lead.turn.new())

    async with app.running():
        result = await (await lead.start("Go")).result(timeout=30)
    assert result.output == "You said: back: expert: scholar: page 3 & clerk"


async def test_each_durable_agent_has_its_own_system_prompt_after_a_hand_off(app, served, theirs):
    front = theirs("front", relaying("transfer_to_back"))
    back = theirs("back", relaying("transfer_to_front"))
    front.hand_off_to(back)
    back.hand_off_to(front)
    async with app.running():
        result = await (await front.start("Go")).result(timeout=30)
    assert result.output.startswith("front: ")
    prompts = [[each["messages"][0]["content"] for each in s.requests] for s in served.servers]
    assert prompts == [["front", "front"], ["back"]]
