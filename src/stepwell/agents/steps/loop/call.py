"""A tool call that a custom loop answers."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from stepwell.agents.approvals.policy import ApprovalPolicy
from stepwell.agents.definition.loop_parts import unknown_calls
from stepwell.agents.errors import StepMisuse
from stepwell.agents.models import Message, ToolCall
from stepwell.agents.runs.call_order import batches_in
from stepwell.agents.steps.alone import Performed
from stepwell.agents.steps.approval import Refusal, Verdict, await_approval
from stepwell.agents.steps.batches import left_value, results_so_far, store_left_value, was_left
from stepwell.agents.steps.context import C
from stepwell.agents.steps.loop.context import LoopContext
from stepwell.agents.steps.results.result import ToolResult
from stepwell.agents.steps.state import StepState
from stepwell.agents.steps.tool import answer_call, call_of
from stepwell.agents.steps.waiting import TRANSIENT_ERRORS, TRY_LATER, wait_for_deploy
from stepwell.errors import InvalidInput
from stepwell.queue import json_text
from stepwell.queue.jobs.returns import Cancel, Snooze
from stepwell.telemetry import tool_calls

Outcome = ToolResult | Snooze | Cancel | None


class LoopCall(LoopContext[C]):
    """The `Context` of a call that a loop answers. The reply is the last of `transcript`.

    Attributes:
        index: Which of the reply's calls this is.
        results: By their indexes, the results of the calls of earlier batches, and perhaps more.
        is_offered: False if the model made the tool's name up.
        was_left: Whether an earlier batch has left this call without a result.
        left_with: What that batch's job gave to `leave`, or None.
        may_be_left: Whether a later batch lists this call too.
        refusal: Why the call must not run, if its approval was not given.
        denial: The approver's own words, or "" if they gave none, if the call was denied.
    """

    def __init__(
        self,
        step: StepState,
        results: Mapping[int, Message],
        verdict: Verdict,
        refusal: str | None,
        left_with: Any,
    ) -> None:
        super().__init__(step)
        assert step.call is not None
        self.index = step.call
        self.results = results
        self.is_offered = step.call not in unknown_calls(step.last_reply)
        batches, number = batches_in(step.last_reply), step.batch or 0
        self.was_left = was_left(step)
        self.left_with = left_with
        self.may_be_left = any(step.call in batch for batch in batches[number + 1 :])
        self.refusal = refusal
        self.denial = (verdict.reason or "") if verdict.state == "denied" else None

    @property
    def tool_call(self) -> ToolCall:
        """The call to answer, with an approver's changes."""
        assert self._step.answering is not None
        return self._step.answering

    async def leave(self, value: object) -> Snooze | None:
        """Return this in place of None, to pass a JSON value on to the later batch's job."""
        text = json_text.encode(value, "the value that a call is left with")
        try:
            await store_left_value(self._step, text)
        except TRANSIENT_ERRORS:
            return TRY_LATER
        return None

    async def wait_for_deploy(self) -> Snooze | Cancel:
        """Return this if this node lacks the tool. Others may claim it, within `deploy_grace`."""
        if self._step.alone:
            raise InvalidInput(f"{self._step.agent.name} has no tool {call_of(self._step).name!r}")
        worker = self.job.worker
        if worker.rpartition(".")[2] in self._loop.tools:  # Other nodes take this one to have it.
            return Cancel(f"{worker} no longer exists")
        return await wait_for_deploy(self._step, None)


class LoopTool:
    """The worker's body for one of a loop's tools, or for all those that are not named."""

    def __init__(
        self, body: Callable[[LoopCall[Any]], Awaitable[Outcome]], policy: ApprovalPolicy
    ) -> None:
        self._body = body
        self._policy = policy

    async def answer(self, step: StepState, _: object) -> Snooze | Cancel | None:
        name = call_of(step).name
        specs = step.snapshot.request.tools
        description = next((spec.description for spec in specs if spec.name == name), None)
        return await answer_call(step, self._outcome, self._policy, description)

    async def answer_any(self, step: StepState, given: object) -> Snooze | Cancel | None:
        """The call may be of one of the agent's own tools, which only other nodes have."""
        if call_of(step).name in step.snapshot.tool_queues:
            return await wait_for_deploy(step, given)
        return await self.answer(step, given)

    async def _outcome(self, step: StepState, call: ToolCall, verdict: Verdict) -> Outcome:
        refusal: str | None = None
        match await await_approval(step, self._policy, call, {}, verdict):
            case Refusal() as refused:
                tool_calls.note_failure("not_approved", refusal := refused.text)
            case Snooze() | Cancel() as held:
                return held
        try:
            results = await results_so_far(step) if step.batch or step.has_waited else {}
            left_with = await left_value(step) if was_left(step) else None
        except TRANSIENT_ERRORS:
            return TRY_LATER
        given = LoopCall[Any](step, results, verdict, refusal, left_with)
        match outcome := await self._body(given):
            case ToolResult(text=text, is_error=is_error, cause=cause):
                if step.alone:
                    if cause is not None:
                        raise cause
                    step.performed = Performed(value=outcome)
                tool_calls.note_result(text)
                if is_error and refusal is None:
                    tool_calls.note_failure(type(cause).__name__ if cause else "tool_error", text)
            case Snooze() | Cancel():
                pass
            case None if verdict.state is not None:  # A later job would not know of an edit.
                raise StepMisuse("a loop must answer a call whose approval has been decided")
            case None if given.may_be_left:
                given.roll_back()
            case _:
                raise StepMisuse(
                    "a loop answers a call with a ToolResult, or with None if a later batch lists "
                    f"the call, not with {type(outcome).__name__}"
                )
        return outcome
