"""A tool call that waits for a person, and how such calls are listed and decided."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any, Literal

from stepwell.agents.approvals.edits import checked_edit
from stepwell.errors import NotFound
from stepwell.queue import checks, json_text
from stepwell.queue.db.statement import Rows, Statement, scalar
from stepwell.queue.jobs.job_error import MAX_MESSAGE_LENGTH
from stepwell.runtime.connections.database import Database

ApprovalState = Literal["pending", "approved", "denied", "superseded", "expired"]
"""An approval's state. A cancelled call, or by default a new message, makes it "superseded"."""
Decision = Literal["applied", "already_decided", "superseded", "expired"]
"""The outcome of `approve` or `deny`. Only "applied" means that this decision took effect."""
Approver = Literal["operator", "user"]
"""Whom an approval is addressed to. An operator may also decide one that is for the end user."""


@dataclass(frozen=True, slots=True)
class Approval:
    """A request for a person to approve one tool call, and the decision once there is one."""

    id: str
    conversation_id: str
    run_id: str
    """For a sub-agent's call, `conversation_id` and `run_id` are those of the top-level run."""
    agent: str
    tool: str
    arguments: dict[str, Any]
    """What the model asked for."""
    state: ApprovalState
    by: str | None
    reason: str | None
    created_at: datetime
    expires_at: datetime | None
    decided_at: datetime | None
    approver: Approver = "operator"
    call_id: str | None = None
    """The id of the `ToolCall` that waits. A sub-agent's call is in its own conversation."""
    edited_arguments: dict[str, Any] | None = None
    """All the arguments that were approved, if the approver changed any."""
    partition: str | None = None
    owner: str | None = None
    """`partition` and `owner` are those of the conversation."""
    details: Any = None
    """The JSON value that the tool gave to `NeedsApproval`, such as why it asks."""

    @classmethod
    def read(cls, row: Mapping[str, Any]) -> "Approval":
        """Build an approval from the JSON of a row of the `approvals` table."""
        times = {name: moment(value) for name, value in row.items() if name.endswith("_at")}
        given = {**row, **times, "by": row["decided_by"]}
        return cls(*(given[field.name] for field in fields(cls)))

    def to_json(self) -> dict[str, Any]:
        """Return the fields as plain JSON values, with times in ISO 8601 format."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {k: v.isoformat() if isinstance(v, datetime) else v for k, v in values.items()}


def moment(text: str | None) -> Any:
    """Parse a timestamp from the database's JSON as UTC. Returns None for null."""
    return text and datetime.fromisoformat(text).astimezone(UTC)


def pending(conversation: str | None, agent: str | None, limit: int) -> Statement[list[Approval]]:
    def read(rows: Rows) -> list[Approval]:
        if rows and rows[0][0] is None:
            raise NotFound(f"there is no conversation {conversation!r}")
        return [Approval.read(json.loads(row)) for (row,) in rows]

    return Statement(
        "select * from {schema}.pending_approvals(%(conversation)s, %(agent)s, %(limit)s)",
        {"conversation": conversation, "agent": agent, "limit": checks.integer("limit", limit, 1)},
        read,
    )


async def decide(
    database: Database,
    approval_id: str,
    agent: str | None,
    state: ApprovalState,
    by: str | None,
    reason: str | None,
    arguments: Mapping[str, Any] | None = None,
) -> Decision:
    checks.name("an approval's id", approval_id)
    edited = None
    if arguments is not None:
        edited = await checked_edit(database, approval_id, agent, arguments)
    statement: Statement[Decision | None] = Statement(
        "select {schema}.decide_approval("
        "%(id)s, %(agent)s, %(state)s, %(by)s, %(why)s, %(wake)s, %(edited)s)",
        {
            "id": approval_id,
            "edited": edited,
            "agent": agent,
            "state": state,
            "by": None if by is None else checks.name("by", by, 256),
            "why": json_text.clean(str(reason), MAX_MESSAGE_LENGTH) if reason else None,
            "wake": database.notify,
        },
        scalar,
    )
    if (decision := await database.run(statement)) is None:
        raise NotFound(f"{f'{agent} has' if agent else 'there is'} no approval {approval_id!r}")
    return decision


async def decide_as_user(
    database: Database,
    approval_id: str,
    conversation_id: str,
    *,
    approved: bool,
    by: str,
) -> Decision:
    """Decide for an end user, who the caller has checked owns the conversation.

    A user gives no reason, since that text would reach the model without passing the guard.

    An approval that is an operator's, or another conversation's, raises the same `NotFound` as one
    that does not exist.
    """
    statement: Statement[bool] = Statement(
        "select {schema}.is_for_user(%(id)s, %(conversation)s)",
        {"id": checks.name("an approval's id", approval_id), "conversation": conversation_id},
        scalar,
    )
    # Neither fact ever changes, so the check needs no lock.
    if not await database.run(statement):
        raise NotFound(f"there is no approval {approval_id!r}")
    state: ApprovalState = "approved" if approved else "denied"
    return await decide(database, approval_id, None, state, by, None)
