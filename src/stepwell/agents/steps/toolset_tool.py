"""A call of any of a toolset's tools."""

import json
from copy import deepcopy
from typing import Any

from stepwell.agents.approvals.policy import ApprovalPolicy
from stepwell.agents.errors import ToolsetError
from stepwell.agents.models import ToolCall, ToolSpec
from stepwell.agents.models.schemas.validation import check_arguments
from stepwell.agents.steps.context import Context
from stepwell.agents.steps.state import StepState
from stepwell.agents.steps.tool import Tool, call_of
from stepwell.agents.steps.toolset import Toolset
from stepwell.errors import InvalidInput
from stepwell.runtime.execution.outcomes import SnoozeFor


class ToolsetTool(Tool):
    """One `Tool` that serves every tool of a toolset."""

    def __init__(self, toolset: Toolset, approval_policy: ApprovalPolicy) -> None:
        super().__init__(self._call, toolset.name, None, approval_policy)
        self._toolset = toolset
        self._coerce = getattr(toolset, "coerce", None)

    async def _call(self, ctx: Context[Any], tool: str, arguments: dict[str, Any]) -> object:
        __tracebackhide__ = True
        try:
            return await self._toolset.call(ctx, tool, arguments)
        except ToolsetError as error:
            if error.retry_after is None:
                raise
            return SnoozeFor(error.retry_after, what="rate")

    async def _for_rule(self, step: StepState, arguments: dict[str, Any]) -> dict[str, Any]:
        if self._coerce is None or step.alone or not self._approval_policy.may_apply:
            return arguments
        given = deepcopy(arguments["arguments"])
        coerced = await self._coerce(Context(step), arguments["tool"], given)
        return {**arguments, "arguments": coerced}

    def _offered_as(self, step: StepState) -> ToolSpec:
        name = call_of(step).name
        return next(spec for spec in step.snapshot.request.tools if spec.name == name)

    def _checked(self, step: StepState, call: ToolCall) -> dict[str, Any]:
        if call.problem is not None:
            raise InvalidInput(f"{call.name}: {call.problem}")
        try:
            text = json.dumps(call.arguments, ensure_ascii=False).encode()
        except UnicodeEncodeError:  # Trying to send them would break a connection that is shared.
            raise InvalidInput(f"{call.name}: the arguments are not valid Unicode") from None
        if self._coerce is None:
            check_arguments(self._offered_as(step), call.arguments)
        # A copy, since the call is part of the node's cached transcript.
        return {"tool": call.name, "arguments": json.loads(text)}
