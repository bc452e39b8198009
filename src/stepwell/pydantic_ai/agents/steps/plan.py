"""What a turn settles about a response's calls before any of them runs."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_ai import AgentRun, UnexpectedModelBehavior
from pydantic_ai.concurrency import AbstractConcurrencyLimiter, ConcurrencyLimiter
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.usage import RunUsage

from stepwell.pydantic_ai.agents.steps.order import Calls


class Plan(NamedTuple):
    calls: Calls
    batches: list[list[int]]
    offered: Collection[str]
    hidden: Collection[str]
    """The tools whose calls are not for end users."""


async def plan_calls(run: AgentRun[Any, Any], response: ModelResponse) -> Plan:
    """Raises what would end a plain run before its first call."""
    graph, parts = run.ctx, response.tool_calls
    manager = graph.deps.tool_manager
    tools = {tool.name: tool for tool in manager.tool_defs}
    kinds = [tools[part.tool_name].kind if part.tool_name in tools else "unknown" for part in parts]
    calls = Calls(kinds, graph.deps.end_strategy)
    if len({part.tool_call_id for part in parts}) < len(parts):
        raise UnexpectedModelBehavior("Tool calls must have unique `tool_call_id` values")

    limits = graph.deps.usage_limits
    if calls.functions:
        limits.check_before_tool_call(run.usage + RunUsage(tool_calls=len(calls.functions)))
    for at in calls.functions:
        if len(parts) > 1 and at in calls.groups()[0]:
            await _raise_if_hopeless(run, parts[at], may_end=bool(calls.outputs))

    alone = {at for at, part in enumerate(parts) if manager.is_sequential(part)}
    most = limits.tool_calls_limit
    is_near_limit = most is not None and run.usage.tool_calls + len(parts) > most
    hidden = [
        n for n, tool in tools.items() if tool.kind == "output" or tool.ui_visibility == "private"
    ]
    batches = calls.batches(alone, _most_at_once(manager), is_near_limit=is_near_limit)
    return Plan(calls, batches, tools, hidden)


async def _raise_if_hopeless(run: AgentRun[Any, Any], call: ToolCallPart, *, may_end: bool) -> None:
    """A plain run validates a group's calls first, so one that is out of retries stops them all.

    So does one that the output limit has cut, unless another call `may_end` the run.
    """
    manager, state = run.ctx.deps.tool_manager, run.ctx.state
    assert manager.ctx is not None
    tool = (manager.tools or {}).get(call.tool_name)
    retries = manager.default_max_retries if tool is None else tool.max_retries
    is_cut = not may_end and state.is_incomplete_tool_call(call)
    if manager.ctx.retries.get(call.tool_name, 0) < retries and not is_cut:
        return
    if tool is not None:  # The schema alone clears most calls, so that no hook runs twice.
        validator, context = tool.args_validator, manager.ctx.validation_context
        with suppress(ValidationError):
            validator.validate_json(call.args_as_json_str(), context=context)
            return
    try:
        is_valid = (await manager.validate_tool_call(call)).args_valid
    except UnexpectedModelBehavior:
        state.check_incomplete_tool_call()
        raise
    if is_cut and not is_valid:
        state.check_incomplete_tool_call(call)


def _most_at_once(manager: ToolManager[Any]) -> int | None:
    """The agent's `max_tool_concurrency`. One at a time is within the limit of any other class."""
    if manager.get_parallel_execution_mode() == "sequential":
        return 1
    for each in vars(manager).values():
        if isinstance(each, AbstractConcurrencyLimiter):
            return each.max_running if isinstance(each, ConcurrencyLimiter) else 1
    return None
