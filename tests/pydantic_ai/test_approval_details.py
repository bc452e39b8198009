"""The metadata of `ApprovalRequired` reaches the approver."""

import pydantic_ai
import pytest
from pydantic_ai import ApprovalRequired, FunctionToolset, RunContext, Tool

from stepwell.agents import Agent
from stepwell.pydantic_ai import durable
from stepwell.testing import ScriptedModel
from tests.agents.scripts import calling
from tests.pydantic_ai.agents.comparison import Seen

CALLS = [("pay", {"n": 1}), ("checked", {"n": 2}), ("pay", {"n": 3})]


@pytest.mark.parametrize("how", ["durable", "put off", "toolset", "toolset with a rule"])
async def test_from_tools_and_from_validators(app, how):
    asked = []

    def ask(ctx: RunContext, n: int) -> None:
        if not ctx.tool_call_approved:
            asked.append(n)
            raise ApprovalRequired(metadata={"n": n})

    def checked(n: int) -> str:
        return "done"

    validated = Tool(checked, args_validator=ask, sequential=how == "put off")
    tools = FunctionToolset([Tool(ask, name="pay"), validated])
    if how.startswith("toolset"):
        agent = Agent(app, "shop", model=ScriptedModel(calling(*CALLS)))
        rule = {"approval": lambda tool: tool == "checked"} if "rule" in how else {}
        agent.tools_from(tools, **rule)
    else:
        model = Seen([CALLS, "Done."]).model
        agent = durable(app, "shop", pydantic_ai.Agent(model, toolsets=[tools]))

    async with app.running():
        run = await agent.start("Pay")
        details = {}
        async for event in run.events():
            if event.type == "approval_requested":
                details[event.approval.arguments["n"]] = event.approval.details
                await agent.approve(event.approval.id)
        await run.result(timeout=30)
    assert details == {n: {"n": n} for n in (1, 2, 3)}
    assert sorted(asked) == [1, 2, 3]
