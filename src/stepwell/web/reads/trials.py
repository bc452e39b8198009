"""The list of trials."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from stepwell.agents.approvals.approval import moment
from stepwell.queue.db.statement import Statement


@dataclass(frozen=True, slots=True)
class TrialSummary:
    id: str
    candidate: str
    agent: str
    """The agent whose turns were sampled."""
    created_at: datetime
    same: int
    different: int
    failed: int
    skipped: int
    pending: int


def newest(before: tuple[datetime, str] | None, limit: int) -> Statement[list[TrialSummary]]:
    """`before` is the time and the id of a trial, which need not exist any more."""

    at, trial_id = (before[0].isoformat(), before[1]) if before else ("infinity", "")
    return Statement(
        "select {schema}.list_trials(%(at)s::timestamptz, %(id)s, %(limit)s)",
        {"at": at, "id": trial_id, "limit": limit},
        lambda rows: [_summary(json.loads(row[0])) for row in rows],
    )


def sampled(trial_id: str) -> Statement[int | None]:
    """How many turns a trial began with. The result is None if there is no such trial."""
    return Statement(
        "select sampled from {schema}.trials where id = %(id)s",
        {"id": trial_id},
        lambda rows: rows[0][0] if rows else None,
    )


def _summary(row: Mapping[str, Any]) -> TrialSummary:
    counts = row["verdicts"]
    return TrialSummary(
        row["id"], row["candidate"], row["agent"], moment(row["created_at"]), **counts
    )
