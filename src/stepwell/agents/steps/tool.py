"""A tool: a typed function that the model may call. Each call is one job."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, get_origin

from stepwell.agents.approvals.edits import marks_of_edit
from stepwell.agents.approvals.policy import ApprovalPolicy
from stepwell.agents.endings import Fail, Finish
from stepwell.agents.errors import NeedsApproval, StepMisuse, ToolError
from stepwell.agents.models import ToolCall, ToolSpec
from stepwell.agents.models.descriptions.functions import bound_keywords
from stepwell.agents.models.tool_spec import describe
from stepwell.agents.steps.alone import Performed
from stepwell.agents.steps.approval import (
    Refusal,
    Verdict,
    ask_for_tool,
    await_approval,
    earlier_verdict,
)
from stepwell.agents.steps.context import Context
from stepwell.agents.steps.hidden_tools import no_such_tool, refusal_if_hidden
from stepwell.agents.steps.results.attempts import before_the_body
from stepwell.agents.steps.results.result import ToolResult, result_of
from stepwell.agents.steps.results.unpacking import Unpacked, UnpackingFunction
from stepwell.agents.steps.state import StepState
from stepwell.agents.steps.waiting import TRY_LATER
from stepwell.agents.visibility.end_users import shows_result
from stepwell.errors import ConfigError, InvalidInput
from stepwell.queue import json_text
from stepwell.queue.jobs.arguments import Arguments, resolve_annotation
from stepwell.queue.jobs.returns import Cancel, Next, Snooze
from stepwell.runtime.concurrency.tasks import leaves
from stepwell.runtime.execution.outcomes import CancelAs, CancelFor
from stepwell.runtime.worker import require_return
from stepwell.telemetry import tool_calls

CallBody = Callable[[StepState, ToolCall, Verdict], Awaitable[ToolResult | Snooze | Cancel | None]]


class Tool:
    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        description: str | None,
        approval_policy: ApprovalPolicy,
    ) -> None:
        self.name = ToolSpec(name).name
        require_return(function, name, "tool")
        self.function = function
        self._approval_policy = approval_policy
        approval_policy.fit_to(function, name)
        self._description = description
        self._takes_context = _takes_context(function, name)
        self._bound = bound_keywords(function)
        self._arguments = Arguments(function, self._takes_context, without=self._bound)
        self._unpacking = UnpackingFunction(function)

    @cached_property
    def spec(self) -> ToolSpec:
        spec = describe(self.function, skip=self._takes_context, name=self.name)
        return replace(spec, description=self._description or spec.description)

    async def answer(self, step: StepState, _: object) -> Snooze | Cancel | None:
        description = self._offered_as(step).description
        return await answer_call(step, self._outcome, self._approval_policy, description)

    async def _outcome(
        self, step: StepState, call: ToolCall, verdict: Verdict
    ) -> ToolResult | Snooze | Cancel:
        arguments = await before_the_body(step, self._admitted(step, call, verdict))
        if not isinstance(arguments, dict):
            return arguments
        context = (Context(step),) if self._takes_context else ()
        unpacked = await self._unpacking.call(*context, **arguments)
        match value := unpacked.returned:
            case Snooze() | Cancel():
                return value
            case Next() | Finish() | Fail():
                raise StepMisuse(f"a tool returns its result, not {type(value).__name__}")
        result = result_of(call.name, unpacked, is_shown=result_is_shown(step))
        if step.alone:
            step.performed = _performed(unpacked, result)
        tool_calls.note_result(result.text)
        if result.is_error:
            tool_calls.note_failure("tool_error", result.text)
        return result

    async def _admitted(
        self, step: StepState, call: ToolCall, verdict: Verdict
    ) -> dict[str, Any] | ToolResult | Snooze | Cancel:
        """The arguments with which the tool may run, or else the call's outcome."""
        if (refusal := await refusal_if_hidden(step, call)) is not None:
            return refusal
        try:
            arguments = self._checked(step, call)
        except InvalidInput as error:
            if step.alone:
                raise
            tool_calls.note_failure("invalid_arguments", str(error))
            if step.has_waited:  # The follow-up closes the approval and reports the error.
                return Cancel(str(error))
            return ToolResult(f"Error: {error}", is_error=True)
        judged = arguments if verdict.state else await self._for_rule(step, arguments)
        match await await_approval(step, self._approval_policy, call, judged, verdict):
            case Refusal(text):
                tool_calls.note_failure("not_approved", text)
                return ToolResult(text, is_error=True)
            case Snooze() | Cancel() as held:
                return held
        return arguments

    async def _for_rule(self, step: StepState, arguments: dict[str, Any]) -> dict[str, Any]:
        """The checked arguments, as an approval rule is to see them."""
        return arguments

    def _offered_as(self, step: StepState) -> ToolSpec:
        return self.spec

    def _checked(self, step: StepState, call: ToolCall) -> dict[str, Any]:
        return self.arguments_of(call)

    def arguments_of(self, call: ToolCall) -> dict[str, Any]:
        """Raises `InvalidInput` if the function does not take them."""
        if call.problem is not None:
            raise InvalidInput(f"{self.name}: {call.problem}")
        if bound := self._bound.intersection(call.arguments):  # `**kwargs` would take them.
            raise InvalidInput(f"{self.name}: there is no argument {min(bound)!r}")
        return self._arguments.decode(json_text.encode_quickly(call.arguments, "the arguments"))


async def answer_call(
    step: StepState, outcome_of: CallBody, policy: ApprovalPolicy, description: str | None
) -> Snooze | Cancel | None:
    """What every call's job does around its body. A body that returns None gives no result yet."""
    call = call_of(step)
    verdict = await earlier_verdict(step)
    if verdict.state == "held up":  # It is not known yet which arguments count.
        return TRY_LATER
    if (edited := verdict.edited_arguments) is not None:
        call = replace(call, arguments=edited, raw_arguments=None)
    step.answering = call
    tool_calls.note_call(call.id, description, call.arguments)
    reported = () if step.alone else ToolError
    try:
        try:
            outcome = await outcome_of(step, call, verdict)
        except* reported as raised:  # It is in a group if the tool used a TaskGroup.
            # Cancelling rolls back the tool's writes. The follow-up reports the error.
            outcome = _cancel_for(raised)
    except* NeedsApproval as asking:
        outcome = await ask_for_tool(step, policy, call, verdict, _details_in(asking))
    if outcome is None:
        step.leave_calls()
    if not isinstance(outcome, ToolResult):
        return outcome
    text, attachments, is_error, cause, own_marks = outcome
    marks = {**(own_marks or {}), **(marks_of_edit(edited) or {})}
    step.answer_call(text, is_error=is_error, attachments=attachments, error=cause, marks=marks)
    return None


async def answer_unknown(step: StepState, _: object) -> None:
    """Answer a call of a tool that the model was not offered."""
    call = call_of(step)
    text = f"Error: {await no_such_tool(step, call)}"
    tool_calls.note_call(call.id, None, call.arguments)
    tool_calls.note_failure("unknown_tool", text)
    step.answer_call(text, is_error=True)


def call_of(step: StepState) -> ToolCall:
    assert step.call is not None
    return step.tool_calls()[step.call]


def result_is_shown(step: StepState) -> bool:
    """Whether end users see the result of this step's call, as its reply has recorded."""
    assert step.call is not None
    return shows_result(step.run.transcript.messages[step.at - 1], step.call)


def _performed(unpacked: Unpacked, result: ToolResult) -> Performed:
    is_used_up = isinstance(unpacked.returned, Iterator | AsyncIterator)
    return Performed(
        value=unpacked.value if is_used_up else unpacked.returned,
        problem=None if result.cause is None else str(result.cause),
    )


def _details_in(raised: BaseException) -> object:
    """A call has one approval, so of several tasks that ask, the first with details counts."""
    given = (each.details for each in leaves(raised) if isinstance(each, NeedsApproval))
    return next((details for details in given if details is not None), None)


def _cancel_for(raised: BaseException) -> Cancel:
    """The model is told the errors' text. What caused them is kept for the operator."""
    errors = leaves(raised)
    text = "\n".join(map(str, errors))
    caused = [each for each in errors if each.__cause__ or each.__context__]
    if caused:
        return CancelFor(text, error=caused[0])
    return CancelAs(text, error_type=ToolError.__name__)


def _takes_context(function: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(function).parameters.values()
    contexts = [(at, each) for at, each in enumerate(parameters) if _is_context(function, each)]
    if any(at or each.kind is each.KEYWORD_ONLY for at, each in contexts):
        raise ConfigError(f"{name}: a tool's Context must be its first parameter, before any *")
    return bool(contexts)


def _is_context(function: Callable[..., Any], parameter: inspect.Parameter) -> bool:
    try:
        hint = resolve_annotation(function, parameter)
    # The annotation names a type that is defined later, or only for type checkers.
    except NameError:
        return str(parameter.annotation).partition("[")[0].rpartition(".")[2] == "Context"
    return (get_origin(hint) or hint) is Context or (hint is Any and parameter.name == "ctx")
