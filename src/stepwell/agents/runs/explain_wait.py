"""Explains why a run has not ended, for the dashboard, the command and a timeout's error."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, get_args

import psycopg

from stepwell.agents.runs.attempt_limits import STEP_ATTEMPTS, TURN_ATTEMPTS
from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db import waiting
from stepwell.queue.db.statement import Rows, Statement
from stepwell.queue.jobs import job_error
from stepwell.queue.jobs.job_error import JobError
from stepwell.runtime.connections.database import Database
from stepwell.runtime.wording import relative

# In the order in which they are listed: what needs an operator comes first.
WaitKind = Literal[
    "stranded", "no_node", "no_worker", "paused", "silent_node", "cap", "retry", "approval", "rate",
    "budget", "database", "signal", "sleep", "slot", "jobs", "executing", "child", "children",
    "earlier_run",
]  # fmt: skip

_MOST_JOB_IDS = 10
_OF_A_MODEL = ("ModelError", "NoAnswer")
_TURN = re.compile(r"(?!.*\.(tool|step)\.).*\.(turn|start)")

_TEXTS: dict[WaitKind, str] = {
    "no_node": '{worker} waits for a node that serves the queue "{queue}", and none does',
    "no_worker": '{worker} waits for a node of the queue "{queue}" that has this worker',
    "paused": '{worker} waits until the queue "{queue}" is resumed',
    "silent_node": "{worker} is on a node that has gone silent, and will be rescued",
    "cap": "{worker} waits until its tenant's cap is raised or resets",
    "retry": "{worker} has failed, and waits to be tried again",
    "approval": "a call of {tool} waits for approval",
    "rate": "{worker} waits for a rate limit, its own or its provider's",
    "budget": "{worker} waits for other calls, which have reserved what is left to spend",
    "database": "{worker} waits for a lock or for the database",
    "signal": '{worker} waits for the signal "{signal}"',
    "sleep": "{worker} sleeps",
    "slot": '{worker} waits for a node with a free slot in the queue "{queue}"',
    "jobs": "{worker} waits for the jobs ahead of it",
    "executing": "{worker} is running now",
    "child": "{worker} waits for its sub-agent",
    "children": "{worker} waits for the run's children",
}


@dataclass(frozen=True, slots=True)
class RunWait:
    """One thing that a run waits for. Jobs that wait alike share one, which describes the first."""

    kind: WaitKind
    text: str
    run_id: str
    """The run that waits, which may be a descendant. For "earlier_run", the run that is ahead."""
    jobs: int = 0
    job_ids: tuple[int, ...] = ()
    """The first ten, those with the most failures first."""
    error: JobError | None = None
    """The job's last error."""
    attempt: int | None = None
    """If there is an error: the attempt that is running, or else the one that is next."""
    max_attempts: int | None = None
    """The most attempts that the job can get. Some errors end it sooner."""
    until: datetime | None = None
    """When the job is next tried, or its sleep or its wait for a signal is over."""
    turn: int | None = None
    """If the job is a turn, the position at which its reply will go."""

    def __str__(self) -> str:
        parts = [self.text if self.jobs < 2 else f"{self.text} ({self.jobs:,} jobs)"]
        if self.attempt is not None:
            parts.append(f"attempt {self.attempt} of at most {self.max_attempts}")
        if self.until is not None:
            parts.append(f"due {relative(self.until)}")
        if self.error is not None:
            parts.append(f"after {self.error}")
        return ", ".join(parts)


def waits_of(run_id: str) -> Statement[list[RunWait] | None]:
    """The list is empty for a run that has ended, and None stands for an unknown run."""

    def read(rows: Rows) -> list[RunWait] | None:
        return None if rows[0][0] is None else _waits(run_id, json.loads(rows[0][0]))

    query = "select {schema}.run_waits(%(id)s, %(most)s)"
    return Statement(query, {"id": run_id, "most": _MOST_JOB_IDS}, read)


async def explain_wait(database: Database, run_id: str) -> str | None:
    """Describe what the run is waiting for. Returns None if that is not known within a second."""
    with suppress(TimeoutError, DatabaseUnavailable, psycopg.Error):
        async with waiting.timeout(1):
            if waits := await database.run(waits_of(run_id)):
                return str(waits[0])
    return None


def _waits(run_id: str, run: Mapping[str, Any]) -> list[RunWait]:
    if run["state"] == "queued":
        text = "it is queued behind an earlier run of its conversation"
        return [RunWait("earlier_run", text, run["ahead"] or run_id)]
    if run["state"] != "running":
        return []
    if not run["groups"]:
        text = "the job that it waits for is gone, so the leader will end the run"
        return [RunWait("stranded", text, run_id)]
    waits, order = map(_wait, run["groups"]), get_args(WaitKind)
    return sorted(waits, key=lambda wait: (wait.error is None, order.index(wait.kind)))


def _wait(group: Mapping[str, Any]) -> RunWait:
    kind, error = group["kind"], group["error"] and job_error.read(group["error"])
    names = {**group, "tool": group["tool"] or group["worker"]}
    if kind == "retry" and group["is_step"] and error and error.type in _OF_A_MODEL:
        caller = group["worker"]
        agent = caller.rpartition(".")[0]
        names["worker"] = f"a model call of {agent if _TURN.fullmatch(caller) else caller}"
    text = _TEXTS[kind].format_map(names)
    if kind == "slot" and group["is_limited"]:
        text += ", or for room under that queue's limits"
    is_turn = bool(group["is_step"] and _TURN.fullmatch(group["worker"]))
    is_turn = is_turn and not (group["guarded"] and group["worker"].endswith(".start"))
    # These waits have a time only so that they are checked now and then.
    is_timed = group["until"] and kind not in ("approval", "child", "no_worker")
    attempt = most = None
    if error:
        attempt = group["attempt"] + (not group["is_executing"])
        most = attempt - 1 + _most_failures(group, error, is_turn) - group["failures"]
    return RunWait(
        kind,
        text,
        group["run"],
        group["jobs"],
        tuple(group["job_ids"]),
        error,
        attempt,
        most,
        datetime.fromisoformat(group["until"]).astimezone(UTC) if is_timed else None,
        group["length"] if is_turn else None,
    )


def _most_failures(group: Mapping[str, Any], error: JobError, is_turn: bool) -> int:
    """A job's row does not have the attempts that `steps/retries.py` adds or takes for an error."""
    limit: int = group["max_attempts"]
    if group["is_step"] and error.type in _OF_A_MODEL:
        if limit == STEP_ATTEMPTS or group["worker"].endswith(".start"):
            limit = TURN_ATTEMPTS
    elif is_turn and error.type == "ContextFunctionError":
        limit = STEP_ATTEMPTS
    return max(limit, int(group["failures"]) + 1)
