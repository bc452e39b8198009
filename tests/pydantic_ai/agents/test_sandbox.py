"""A durable agent in a user's own tests."""

import pydantic_ai
import pytest

from stepwell import App, InvalidInput
from stepwell.agents import Budget, Reply, ToolCall
from stepwell.agents.models.guard import refusals
from stepwell.pydantic_ai import durable
from stepwell.testing import Sandbox, ScriptedModel
from tests.agents.scripts import echo
from tests.pydantic_ai.agents.serving import served

__all__ = ["served"]


def divide(a: int, b: int) -> float:
    return a / b


@pytest.fixture
async def agent(served):
    theirs = pydantic_ai.Agent(served(echo), instructions="Be exact.", tools=[divide])
    return durable(App(), "divider", theirs)


async def test_a_script_stands_in_for_the_agents_model(agent, served, url, schema):
    def script(messages, request):
        if messages[-1].role == "user":
            return Reply("", [ToolCall(request.tools[0].name, {"a": 1, "b": 2})])
        return f"{request.instructions} {messages[-1].text}"

    with Sandbox(agent.app, url, schema) as sandbox, agent.override(model=ScriptedModel(script)):
        run = await agent.start("Go", budget=Budget(dollars=1))
        await sandbox.drain()
        assert (await run.result(timeout=30)).output == "Be exact. 0.5"
    assert served.servers[0].requests == []


async def test_one_tool_is_performed_by_itself(agent, url, schema):
    with Sandbox(agent.app, url, schema) as sandbox:
        assert (await sandbox.perform_tool(agent, "divide", {"a": 1, "b": 2})).text == "0.5"
        assert (await sandbox.perform_tool(agent, "divide", {"a": 1})).is_error
        with pytest.raises(ZeroDivisionError):
            await sandbox.perform_tool(agent, "divide", {"a": 1, "b": 0})
        with pytest.raises(InvalidInput, match="divider has no tool 'divid'"):
            await sandbox.perform_tool(agent, "divid")


async def test_the_guard_stops_a_request_before_it_is_sent(agent, served, url, schema, monkeypatch):
    monkeypatch.setattr(refusals, "_LOOPBACK", ())  # So the test's own server counts as remote.

    async def users_test():
        with Sandbox(agent.app, url, schema) as sandbox:
            await agent.start("Go")
            await sandbox.drain(raise_errors=False)

    with pytest.raises(AssertionError, match=r"the model 'scripted' at '127\.0\.0\.1', which"):
        await users_test()
    assert served.servers[0].requests == []
