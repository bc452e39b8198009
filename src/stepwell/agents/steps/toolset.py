"""Tools that are known only once their source is asked, such as an MCP server's."""

from typing import Any, Protocol

from stepwell.agents.approvals.policy import Gate
from stepwell.agents.models import ToolCall, ToolSpec
from stepwell.agents.steps.context import Context
from stepwell.agents.steps.state import Stage
from stepwell.agents.steps.tool import Tool, call_of
from stepwell.errors import InvalidInput


class Toolset(Protocol):
    @property
    def prefix(self) -> str:
        """Begins the name of each of its tools."""

    async def specs(self) -> list[ToolSpec]:
        """Asked as each run begins."""

    async def call(self, ctx: Context[Any], tool: str, arguments: dict[str, Any]) -> str: ...

    async def close(self) -> None:
        """Called as a node stops. It may be used again afterwards."""


class ToolsetTool(Tool):
    """Stands for every tool of a set. The source checks the arguments."""

    def __init__(self, toolset: Toolset, gate: Gate) -> None:
        super().__init__(toolset.call, toolset.prefix, None, gate)

    def _offered_as(self, stage: Stage) -> ToolSpec:
        name = call_of(stage).name
        return next(spec for spec in stage.setup.request.tools if spec.name == name)

    def _checked(self, call: ToolCall) -> dict[str, Any]:
        if call.problem is not None:
            raise InvalidInput(f"{call.name}: {call.problem}")
        return {"tool": call.name, "arguments": dict(call.arguments)}
