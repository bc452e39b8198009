"""Holding a tool call back until a person has approved it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stepwell.agents.approvals.policy import ApprovalPolicy
from stepwell.agents.models import ToolCall
from stepwell.agents.steps.context import Context
from stepwell.agents.steps.state import StepState
from stepwell.agents.steps.waiting import MOVED_ON, TRANSIENT_ERRORS, TRY_LATER, wait_for
from stepwell.queue import json_text
from stepwell.queue.db.statement import Statement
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


async def await_approval(
    step: StepState, policy: ApprovalPolicy, call: ToolCall, arguments: Mapping[str, Any]
) -> Snooze | Cancel | Refusal | None:
    """Return None if the call may run. An existing request stands even if the rule has changed."""
    if step.alone:
        return None
    verdict = None
    if step.has_waited:
        verdict, reason, seconds_left = await _ask(step, {})
    if verdict is None:
        if not (policy.may_apply and await policy.applies(arguments, Context(step))):
            return None
        question = {
            "agent": step.agent.name,
            "tool": call.name,
            "arguments": json_text.dumps(call.arguments),
            "expires": policy.timeout,
        }
        verdict, reason, seconds_left = await _ask(step, question)
    match verdict:
        case "approved":
            return None
        case "pending":
            return wait_for("approval", step.job.id, seconds_left)
        case "moved on":
            return MOVED_ON
        case "try later":
            return TRY_LATER
    return Refusal(f"Not run: {_REFUSALS[str(verdict)]}" + (f": {reason}" if reason else "."))


async def _ask(
    step: StepState, question: Mapping[str, Any]
) -> tuple[str | None, str | None, float | None]:
    """Request an approval. With an empty `question`, only look up an earlier request."""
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
        lambda rows: (rows[0][0], rows[0][1], rows[0][2]),
    )
    try:
        return await step.database.run(statement)
    except TRANSIENT_ERRORS:
        return "try later", None, None
