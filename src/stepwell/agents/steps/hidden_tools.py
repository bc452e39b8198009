"""Answering a call of a tool that the run does not have: an unknown one, or one that is hidden.

The model is told the same of both, so it learns nothing of the tools of other contexts.
"""

from functools import partial

from stepwell.agents.definition.offers import Verdicts
from stepwell.agents.models import ToolCall
from stepwell.agents.steps.results.attempts import has_saved_progress, may_have_run
from stepwell.agents.steps.results.result import ToolResult
from stepwell.agents.steps.state import StepState
from stepwell.errors import InvalidInput
from stepwell.queue.jobs.returns import Cancel
from stepwell.telemetry import tool_calls


async def no_such_tool(step: StepState, call: ToolCall, verdicts: Verdicts | None = None) -> str:
    """Say which tools there are: those that the run began with, less any now hidden."""
    verdicts = verdicts or _verdicts_for(step)
    names = await step.agent.offers.still_allowed(step.snapshot, verdicts)
    offered = ", ".join(sorted(names)) or "none"
    return f"there is no tool {call.name[:100]!r}. The tools are: {offered}."


async def refusal_if_hidden(step: StepState, call: ToolCall) -> ToolResult | Cancel | None:
    """Return None if the call may go on.

    The run's prompt snapshot is no proof of that: since it was taken, a deploy may have brought the
    condition, or what the condition looks up may have changed.
    """
    offers = step.agent.offers
    if (when := offers.exposure_of(call.name, step.snapshot).when) is None:
        return None
    tool = offers.tool_of(call.name, step.snapshot)
    if tool and tool.delegates and has_saved_progress(step):
        return None  # The child run has begun, and all that is left is to fetch its result.
    if await (verdicts := _verdicts_for(step)).allow(when):
        return None
    if step.alone:
        raise hidden_in_test(call.name)
    text = await no_such_tool(step, call, verdicts)
    if await may_have_run(step):
        text += " An earlier attempt at this call may have taken effect."
    tool_calls.note_failure("unknown_tool", text)
    if step.has_waited:  # The follow-up closes the approval and reports the error.
        return Cancel(text)
    return ToolResult(f"Error: {text}", is_error=True)


def hidden_in_test(tool_name: str) -> InvalidInput:
    return InvalidInput(f"{tool_name} cannot run: its when= hides it from this context")


def _verdicts_for(step: StepState) -> Verdicts:
    return Verdicts(partial(step.config.read_context, step.run.context))
