"""Holding a tool call back until a person has approved it."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from stepwell.agents.approvals.policy import ApprovalPolicy
from stepwell.agents.errors import StepMisuse
from stepwell.agents.models import ToolCall
from stepwell.agents.runs.edited_calls import edited_arguments
from stepwell.agents.steps.context import Context
from stepwell.agents.steps.state import StepState
from stepwell.agents.steps.waiting import MOVED_ON, TRANSIENT_ERRORS, TRY_LATER, wait_for
from stepwell.queue import json_text
from stepwell.queue.db.statement import Statement
from stepwell.queue.jobs.job_error import MAX_MESSAGE_LENGTH
from stepwell.queue.jobs.returns import Cancel, Snooze

_REFUSALS = {
    "denied": "the call was denied",
    "superseded": "the user sent a new message instead of approving the call",
    "expired": "nobody approved the call in time",
}


@dataclass(frozen=True, slots=True)
class Refusal:
    """What the model is told in place of a result."""

    text: str


class Verdict(NamedTuple):
    """The state of a call's approval, or "moved on" or "held up". None if it has no approval."""

    state: str | None = None
    reason: str | None = None
    seconds_left: float | None = None
    edited_arguments: dict[str, Any] | None = None


_HELD_UP = Verdict("held up")
_SECONDS_TO_FREE_LOCKS = 0.2


async def earlier_verdict(step: StepState) -> Verdict:
    """Look up what an earlier attempt at this call asked. A plain call costs no statement."""
    if step.alone or not step.has_waited:
        return Verdict()
    if (verdict := await _ask(step, {"reads_edits": True})).state != "edited":
        return verdict
    try:
        edited = await step.database.run(edited_arguments(step.job.id))
    except TRANSIENT_ERRORS:
        return _HELD_UP
    # The approval is gone if its conversation has just been deleted.
    return Verdict("moved on") if edited is None else Verdict("approved", edited_arguments=edited)


async def await_approval(
    step: StepState,
    policy: ApprovalPolicy,
    call: ToolCall,
    arguments: Mapping[str, Any],
    verdict: Verdict,
) -> Snooze | Cancel | Refusal | None:
    """Return None if the call may run. An earlier `verdict` stands even if the rule has changed."""
    if step.alone:
        step.approved = True
        return None
    if verdict.state is None:
        if not (policy.may_apply and await policy.applies(arguments, Context(step))):
            return None
        verdict = await _ask(step, _question(step, policy, call))
    match verdict.state:
        case "approved":
            step.approved = True
            return None
        case "pending":
            return wait_for("approval", step.job.id, verdict.seconds_left)
        case "moved on":
            return MOVED_ON
        case "held up":
            return TRY_LATER
    ending = f": {verdict.reason}" if verdict.reason else "."
    return Refusal(f"Not run: {_REFUSALS[str(verdict.state)]}{ending}")


async def ask_for_tool(
    step: StepState, policy: ApprovalPolicy, call: ToolCall, earlier: Verdict, details: object
) -> Snooze | Cancel:
    """Ask since the tool raised `NeedsApproval`. Every outcome rolls back the tool's writes."""
    if step.approved:
        raise StepMisuse(f"{call.name} asks for an approval that it has: check ctx.approved first")
    question = _question(step, policy, call, details)
    verdict = earlier if earlier.state else await _ask_after_body(step, question)
    outcome = await await_approval(step, policy, call, {}, verdict)
    if earlier.state and isinstance(outcome, Refusal):  # A loop was told this, and still asks.
        return Cancel(outcome.text)
    return outcome if isinstance(outcome, Snooze | Cancel) else TRY_LATER


async def _ask_after_body(step: StepState, question: Mapping[str, Any]) -> Verdict:
    """A tool that has sent a message holds the lock that asking needs, in each attempt."""
    verdict = await _ask(step, question)
    if verdict == _HELD_UP and (transaction := step.job._transaction) is not None:
        transaction.abandon()
        await asyncio.sleep(_SECONDS_TO_FREE_LOCKS)
        return await _ask(step, question)
    return verdict


def _question(
    step: StepState, policy: ApprovalPolicy, call: ToolCall, details: object = None
) -> dict[str, Any]:
    return {
        "agent": step.agent.name,
        "tool": call.name,
        "arguments": json_text.dumps(call.arguments),
        "details": None if details is None else json_text.dumps(details),
        "call": json_text.clean(call.id, MAX_MESSAGE_LENGTH),
        "expires": policy.timeout,
        "approver": policy.approver,
        "on_message": policy.on_message,
    }


async def _ask(step: StepState, question: Mapping[str, Any]) -> Verdict:
    """Request an approval. If `question` names no tool, only look up an earlier request."""
    request = {
        "id": Context(step).idempotency_key,
        "run": step.run.id,
        "job": step.job.id,
        "notify": step.database.notify,
        **question,
    }
    statement = Statement(
        "select * from {schema}.ask_approval(%(request)s)",
        {"request": json.dumps(request)},
        lambda rows: Verdict(*rows[0]),
    )
    try:
        return await step.database.run(statement)
    except TRANSIENT_ERRORS:
        return _HELD_UP
