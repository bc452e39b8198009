"""A run's steps, derived from rows that outlast the jobs' history."""

import heapq
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from decimal import MAX_PREC, Decimal, localcontext
from itertools import accumulate

from stepwell.agents.approvals.approval import moment
from stepwell.agents.context_window.window import is_summary
from stepwell.agents.conversations.charges import Charges
from stepwell.agents.conversations.step_info import Row, StepInfo, dollars_in, tokens_in
from stepwell.agents.models import Message
from stepwell.queue.jobs import job_error
from stepwell.queue.jobs.job_error import JobError

Stored = Mapping[int, tuple[Message, Row]]
"""A run's messages with their rows, by position and in order."""


def steps_of(run: Row, messages: Stored) -> list[StepInfo]:
    """`run` is as the SQL function `run_record` gives it."""
    charges = run["charges"] and Charges(run["charges"]["own"] or ())
    with localcontext(prec=MAX_PREC):  # The database adds without rounding.
        authors = dict(_authors(run, messages, charges))
        calls = list(_model_calls(run, messages, charges))
        others = _placed([*(charges.left() if charges else ()), *_children(run)], run, messages)
        # The calls keep the order in which they began, which their times may be too rough to show.
        merged = deque(heapq.merge(calls, sorted(others, key=_place), key=_place))
        steps = list(_in_order(moment(run["started_at"]), messages, authors, merged))
        return [*steps, *_remainder(run, steps)]


def error_of(row: Row) -> JobError | None:
    return None if row["error"] is None else job_error.read(row["error"])


def _in_order(
    since: datetime, messages: Stored, authors: Mapping[int, StepInfo], others: deque[StepInfo]
) -> Iterator[StepInfo]:
    """A step's calls come before the messages that it committed, and a tool's follow the tool."""

    def others_up_to(position: int) -> Iterator[StepInfo]:
        while others and (others[0].position or 0) <= position:
            yield others.popleft()

    for at, author in authors.items():
        for other in others_up_to(at):
            yield other
            since = max(since, other.finished_at or since)
        committed = max(author.started_at, since)
        yield replace(author, started_at=since, finished_at=committed)
        since = committed
        for position, asked in enumerate(messages[at][0].tool_calls, at + 1):
            tool = StepInfo("tool", asked.name, committed, None, position=position)
            if position in messages:
                result, stored = messages[position]
                answered = max(moment(stored["created_at"]), committed)
                failed, error = result.is_error, error_of(stored)
                tool = replace(tool, finished_at=answered, is_error=failed, error=error)
                since = max(since, answered)
            yield tool
            yield from others_up_to(position)
    yield from others


def _authors(run: Row, messages: Stored, charges: Charges | None) -> Iterator[tuple[int, StepInfo]]:
    """The step that wrote each reply, note or summary. It has the time of its message so far."""
    # Any replies in such a run are a fork's copies, which another run has paid for.
    is_copy = run["summary"]["state"] == "completed" and not run["summary"]["turns"]
    for at, (message, row) in messages.items():
        if message.role in ("user", "tool"):
            continue
        marks, is_turn = message.marks or {}, message.role == "assistant"
        step = StepInfo(
            "turn" if is_turn else "step",
            "turn" if is_turn else "compact" if is_summary(message) else "note",
            moment(row["created_at"]),
            None,
            message.partial,
            position=at,
        )
        if charges and "call" in marks:
            step = charges.paid(step, marks["call"]) or step
        elif not is_copy:
            tokens = tuple(marks["tokens"]) if "tokens" in marks else None
            dollars = dollars_in(marks)
            # Only an earlier release gives a message dollars, and no call to find its charges by.
            is_estimate = dollars is not None and tokens is None
            step = replace(step, tokens=tokens, dollars=dollars, is_estimate=is_estimate)
        yield at, step


def _model_calls(run: Row, messages: Stored, charges: Charges | None) -> Iterator[StepInfo]:
    kept = {tuple(m.marks["call"]) for m, _ in messages.values() if m.marks and "call" in m.marks}
    for call in run["calls"] or ():
        if (key := (call["attempt_id"], call["number"])) in kept:
            continue
        tokens, unreported = tokens_in(call["usage"]), call["usage"][-1]
        step = StepInfo(
            "model",
            call["step"],
            moment(call["started_at"]),
            moment(call["finished_at"]),
            call["failed"],
            tokens if any(tokens) or not (unreported or call["failed"]) else None,
            model=call["model"],
            state="failed" if call["failed"] else None,
            position=call["position"],
        )
        if charges and (paid := charges.paid(step, key)):
            yield replace(paid, state="unused") if step.is_error else paid
        elif not (charges and step.is_error):  # Its failed requests are steps of their own.
            yield step


def _children(run: Row) -> Iterator[StepInfo]:
    deleted = (run["charges"] and run["charges"]["deleted"]) or ()
    for child in [*(run["children"] or ()), *deleted]:
        yield StepInfo(
            "child",
            child.get("agent") or "child",
            moment(child["created_at"]),
            moment(child["finished_at"]),
            child.get("state") == "failed",
            tokens_in(child["usage"]) if "usage" in child else None,
            dollars_in(child),
            is_estimate=child["is_estimate"],
            state=child.get("state", "deleted"),
            position=child.get("position"),
            child=child.get("id"),
        )


def _placed(steps: list[StepInfo], run: Row, messages: Stored) -> list[StepInfo]:
    """A step with no position goes after the messages that were there before it.

    An earlier release did not record which call began a sub-agent, so it follows all of a reply's.
    """
    calls = ((at, len(message.tool_calls)) for at, (message, _) in messages.items())
    after = (at + 1 + (count if count > 1 else 0) for at, count in calls)
    places = list(accumulate(after, max, initial=run["first_position"] or 0))
    times = list(accumulate((moment(row["created_at"]) for _, row in messages.values()), max))
    return [
        replace(step, position=places[bisect_right(times, step.started_at)])
        if step.position is None
        else step
        for step in steps
    ]


def _place(step: StepInfo) -> tuple[int, datetime]:
    return step.position or 0, step.started_at


def _remainder(run: Row, steps: list[StepInfo]) -> Iterator[StepInfo]:
    total = dollars_in(run)
    if total and (rest := total - sum((step.dollars or 0 for step in steps), Decimal())):
        began = moment(run["started_at"] or run["created_at"])
        yield StepInfo("remainder", "unrecorded calls", began, began, dollars=rest)
