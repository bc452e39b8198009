"""Trials and their turns as they are listed and shown."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, TypeAlias

from stepwell.agents.approvals.approval import moment
from stepwell.agents.budgets.spending import Spending
from stepwell.agents.models import Message
from stepwell.agents.trials.comparison import Difference
from stepwell.queue.db.statement import Rows, Statement

Verdict: TypeAlias = Literal["same", "different", "failed", "skipped", "pending"]
"""What became of a turn of a trial. A spent budget or a cancel makes it skipped."""


@dataclass(frozen=True, slots=True)
class Figures:
    """What one model call took, or the sum for several. A figure is None if any part is unknown."""

    dollars: Decimal | None
    seconds: float | None
    tokens: int | None


@dataclass(frozen=True, slots=True)
class TrialReport:
    """How a candidate's decisions compare with the stored ones, at the time of reading."""

    id: str
    candidate: str
    agent: str
    """The agent whose turns were sampled."""
    created_at: datetime
    turns: int
    """How many turns have been tried: the sum of `same`, `different` and `failed`."""
    same: int
    different: int
    failed: int
    skipped: int
    pending: int
    differences: dict[Difference, int]
    """How many of the `different` turns differ in each way."""
    uncompared: int
    """How many of the `same` turns are answers in other words, which nothing has compared."""
    problems: dict[str, int]
    """The five commonest reasons why turns failed or were skipped, each with its count."""
    before: Figures
    """The stored calls of the turns that are `same` or `different`."""
    after: Figures
    """The candidate's calls for those turns."""
    spent: Spending
    """All that the trial was charged, with failed calls and those that compared answers."""
    is_estimate: bool
    """Whether `spent` has calls that count at their bound: open, lost or with no reported usage."""


@dataclass(frozen=True, slots=True)
class TrialTurn:
    """One stored turn, and what the candidate made of it."""

    number: int
    """Its place in the trial, from 1."""
    conversation_id: str
    run_id: str
    position: int
    verdict: Verdict
    difference: Difference | None
    """It is "answer" for any answer in other words, even one that counts as the same."""
    reason: str | None
    """Why it failed or was skipped, or what the model that compared the answers said."""
    stored: Message
    reply: Message | None
    """The candidate's."""
    instructions: str | None
    """The candidate's instructions for this turn, if they differ from the stored ones."""
    before: Figures | None
    after: Figures | None


def show(trial_id: str) -> Statement[TrialReport | None]:
    return Statement(
        "select {schema}.show_trial(%(id)s)",
        {"id": trial_id},
        lambda rows: rows[0][0] and _report(json.loads(rows[0][0])),
    )


def turns(
    trial_id: str, verdict: Verdict | None, difference: Difference | None, after: int, limit: int
) -> Statement[list[TrialTurn]]:
    def read(rows: Rows) -> list[TrialTurn]:
        return [_turn(json.loads(row[0])) for row in rows]

    return Statement(
        "select {schema}.show_trial_turns(%(id)s, %(verdict)s, %(how)s, %(after)s, %(limit)s)",
        {"id": trial_id, "verdict": verdict, "how": difference, "after": after, "limit": limit},
        read,
    )


def _report(row: Mapping[str, Any]) -> TrialReport:
    same, different, failed, skipped, pending = (
        (row["verdicts"] or {}).get(each, 0)
        for each in ("same", "different", "failed", "skipped", "pending")
    )
    tokens, dollars, calls, is_estimate = row["spent"]
    return TrialReport(
        row["id"],
        row["candidate"],
        row["agent"],
        moment(row["created_at"]),
        same + different + failed,
        same,
        different,
        failed,
        skipped,
        pending,
        row["differences"] or {},
        row["uncompared"],
        row["problems"] or {},
        _figures(row["before"]),
        _figures(row["after"]),
        Spending(tokens, None if dollars is None else Decimal(dollars), calls),
        is_estimate,
    )


def _turn(row: Mapping[str, Any]) -> TrialTurn:
    copies = row["copies"] or {}
    return TrialTurn(
        row["number"],
        row["conversation_id"],
        row["run_id"],
        row["position"],
        row["verdict"],
        row["difference"],
        row["reason"],
        Message.from_json(row["stored"]),
        Message.from_json(copies["reply"]) if "reply" in copies else None,
        copies.get("instructions"),
        row["before"] and _figures(row["before"]),
        row["after"] and _figures(row["after"]),
    )


def _figures(stored: Mapping[str, Any]) -> Figures:
    dollars = None if stored["dollars"] is None else Decimal(stored["dollars"])
    return Figures(dollars, stored["seconds"], stored["tokens"])
