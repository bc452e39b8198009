"""A run's steps, derived from its messages and model calls, which outlast the jobs' history."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from stepwell.agents.approvals.approval import moment
from stepwell.agents.context_window.window import is_summary
from stepwell.agents.models import Message
from stepwell.queue.jobs import job_error
from stepwell.queue.jobs.job_error import JobError

Row = Mapping[str, Any]
Stored = Mapping[int, tuple[Message, Row]]
"""A run's messages with their rows, by position and in order."""


@dataclass(frozen=True, slots=True)
class StepInfo:
    """One model turn, tool call, other step or further model call of a run.

    The kind "model" is a call through `ctx.complete`, or a turn or summary that was paid for but
    not kept. It has the name of the step or tool that made it, and the time of the call alone. The
    time of any other kind runs from what came before to its commit, with waits and retries.
    """

    kind: Literal["turn", "tool", "step", "model"]
    name: str
    started_at: datetime
    finished_at: datetime | None
    is_error: bool = False
    tokens: tuple[int, int] | None = None
    """The input and output tokens, for a model call that reported them."""
    dollars: Decimal | None = None
    """What a model call cost, if the run is counted and the model has a price."""
    error: JobError | None = None
    """The exception behind a tool's error result, with its causes in the traceback."""
    model: str | None = None
    """For the kind "model": the model that answered, or else the one that was asked."""


def steps_of(run: Row, messages: Stored) -> list[StepInfo]:
    """`run` is as the SQL function `run_record` gives it."""
    steps = list(_in_order(moment(run["started_at"]), messages, run["calls"] or ()))
    if run["summary"]["state"] == "completed" and not run["summary"]["turns"]:
        # Any replies in such a run are a fork's copies, which another run has paid for.
        return [s if s.kind == "model" else replace(s, tokens=None, dollars=None) for s in steps]
    return steps


def error_of(row: Row) -> JobError | None:
    return None if row["error"] is None else job_error.read(row["error"])


def _in_order(since: datetime, messages: Stored, calls: Sequence[Row]) -> Iterator[StepInfo]:
    """A step's calls come before the messages that it committed, and a tool's follow the tool."""
    summaries = [m.marks["call"] for m, _ in messages.values() if m.marks and "call" in m.marks]
    waiting = deque(call for call in calls if [call["attempt_id"], call["number"]] not in summaries)

    def calls_up_to(position: int) -> Iterator[StepInfo]:
        while waiting and waiting[0]["position"] <= position:
            yield _model_call(waiting.popleft())

    for at, (message, row) in messages.items():
        if message.role in ("user", "tool"):
            continue
        for call in calls_up_to(at):
            yield call
            since = max(since, call.finished_at or since)
        committed = max(moment(row["created_at"]), since)
        yield _author_of(message, since, committed)
        since = committed
        for position, asked in enumerate(message.tool_calls, at + 1):
            if position in messages:
                result, stored = messages[position]
                answered = max(moment(stored["created_at"]), committed)
                failed, error = result.is_error, error_of(stored)
                yield StepInfo("tool", asked.name, committed, answered, failed, error=error)
                since = max(since, answered)
            else:
                yield StepInfo("tool", asked.name, committed, None)
            yield from calls_up_to(position)
    yield from map(_model_call, waiting)


def _author_of(message: Message, started_at: datetime, finished_at: datetime) -> StepInfo:
    marks, is_turn = message.marks or {}, message.role == "assistant"
    return StepInfo(
        "turn" if is_turn else "step",
        "turn" if is_turn else "compact" if is_summary(message) else "note",
        started_at,
        finished_at,
        message.partial,
        tuple(marks["tokens"]) if "tokens" in marks else None,
        Decimal(marks["dollars"]) if "dollars" in marks else None,
    )


def _model_call(call: Row) -> StepInfo:
    asked, answered, _, _, _, unlisted, unreported = call["usage"]
    tokens = asked, answered + unlisted
    return StepInfo(
        "model",
        call["step"],
        moment(call["started_at"]),
        moment(call["finished_at"]),
        call["failed"],
        tokens if any(tokens) or not (unreported or call["failed"]) else None,
        None if call["dollars"] is None else Decimal(call["dollars"]),
        model=call["model"],
    )
