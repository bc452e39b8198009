"""Conversations and runs as they are listed and shown."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from typing import Any

from stepwell.agents.approvals.approval import Approval, moment
from stepwell.agents.conversations.step_info import Row, StepInfo
from stepwell.agents.conversations.steps import Stored, error_of, steps_of
from stepwell.agents.endings import Reason
from stepwell.agents.events.cursor import EventCursor
from stepwell.agents.models import Message, Usage
from stepwell.agents.runs.store import RunStatus, RunSummary
from stepwell.agents.runs.transcript import Transcript
from stepwell.agents.visibility.messages import for_reader
from stepwell.queue.db.statement import Statement
from stepwell.queue.jobs.job_error import JobError


@dataclass(frozen=True, slots=True)
class Entry:
    """A message of a conversation, with its position, its run and the time that it was stored."""

    position: int
    run_id: str
    created_at: datetime
    message: Message
    withheld: bool = False
    """Whether readers do not see the message's text. Only a whole conversation has such entries."""
    refused: bool = False
    """Whether the message was refused or is part of a refusal, so that later runs do not see it."""


@dataclass(frozen=True, slots=True)
class RunInfo:
    """A run's state, output, usage and steps, at the time of reading."""

    id: str
    conversation_id: str
    state: RunStatus
    reason: Reason | None
    detail: str
    output: Any
    usage: Usage
    turns: int
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    trace_id: str | None
    continued_by: str | None
    parent_run_id: str | None
    children: list[str]
    steps: list[StepInfo]
    error: JobError | None = None
    """The exception that failed the run, with its traceback."""
    dollars: Decimal | None = None
    """What the run and its children were charged, if it is counted and every model has a price."""
    is_estimate: bool = False
    """Whether `dollars` counts some call at a bound, in place of its reported usage."""
    queued_message: Message | None = None
    """Its message, if that is in no transcript: the run is queued, or was cancelled then."""


@dataclass(frozen=True, slots=True)
class Conversation:
    """A conversation, read in one snapshot. Unless it was read whole, it has what readers see."""

    id: str
    agent: str
    handed_to: str | None
    context: Any
    created_at: datetime
    entries: list[Entry]
    runs: list[RunInfo]
    approvals: list[Approval]
    cursor: str
    """Pass this to `events` as `after=` to get the events that came after this snapshot."""
    owner: str | None = None
    partition: str | None = None

    @property
    def messages(self) -> list[Message]:
        """The message of each entry, in order."""
        return [entry.message for entry in self.entries]


def show(conversation_id: str, *, whole: bool = False) -> Statement[Conversation | None]:
    return Statement(
        "select {schema}.show_conversation(%(id)s)",
        {"id": conversation_id},
        lambda rows: rows[0][0] and _conversation(json.loads(rows[0][0]), whole),
    )


def show_run(run_id: str) -> Statement[RunInfo | None]:
    """Reads one run, and none of its conversation's other messages."""

    def read(stored: Row) -> RunInfo:
        rows = stored["messages"] or ()
        messages = {row["position"]: (Message.from_json(row["body"]), row) for row in rows}
        return _run(stored["run"], messages)

    return Statement(
        "select {schema}.show_run(%(id)s)",
        {"id": run_id},
        lambda rows: rows[0][0] and read(json.loads(rows[0][0])),
    )


def _conversation(stored: Row, whole: bool) -> Conversation:
    rows = {row["position"]: row for row in stored["messages"] or ()}
    messages = {position: Message.from_json(row["body"]) for position, row in rows.items()}
    transcript = Transcript()
    transcript.add(messages)
    messages.update(enumerate(transcript.messages))
    refused = set(stored["refused"] or ())
    entries = [_entry(row, messages[at], at in refused) for at, row in rows.items()]
    by_run: dict[str, dict[int, tuple[Message, Row]]] = defaultdict(dict)
    for at, row in rows.items():
        by_run[row["run_id"]][at] = messages[at], row

    settled, cursor = len(transcript.messages), EventCursor(stored["runs"][-1]["number"] + 1)
    if run := next((run for run in stored["runs"] if run["finished_at"] is None), None):
        replies = [at for at in by_run[run["id"]] if messages[at].role == "assistant"]
        if replies and rows[replies[-1]]["withheld"]:
            settled = replies[-1]  # The answer check may still release this reply.
        cursor = EventCursor(run["number"], settled - run["first_position"])
    approvals = stored["approvals"] or ()
    last_change = max((row["decided_as"] or row["asked_as"] for row in approvals), default=0)
    return Conversation(
        stored["id"],
        stored["agent"],
        stored["handed_to"],
        stored["context"],
        moment(stored["created_at"]),
        entries[:settled] if whole else list(_for_reader(entries[:settled], rows)),
        [_run(run, by_run[run["id"]]) for run in stored["runs"]],
        [Approval.read(row) for row in approvals],
        str(cursor._replace(change=last_change)),
        stored["owner"],
        stored["partition"],
    )


def _entry(row: Row, message: Message, refused: bool) -> Entry:
    withheld = row["withheld"] or for_reader(message).text != message.text
    created_at = moment(row["created_at"])
    return Entry(row["position"], row["run_id"], created_at, message, withheld, refused)


def _for_reader(entries: list[Entry], rows: Mapping[int, Row]) -> Iterator[Entry]:
    for entry in entries:
        if not rows[entry.position]["withheld"]:
            yield replace(entry, message=for_reader(entry.message), withheld=False)


def _run(run: Row, messages: Stored) -> RunInfo:
    summary, steps = RunSummary.read(run["summary"]), steps_of(run, messages)
    return RunInfo(
        run["id"],
        run["conversation_id"],
        summary.state,
        summary.reason,
        summary.detail,
        run["output"],
        summary.usage,
        summary.turns,
        moment(run["created_at"]),
        moment(run["started_at"]),
        moment(run["finished_at"]),
        run["trace"] and run["trace"].split("-")[1],
        summary.continued_by,
        run["parent_run"],
        [child["id"] for child in run["children"] or ()],
        steps,
        error_of(run),
        None if run["dollars"] is None else Decimal(run["dollars"]),
        run["dollars"] is not None and any(step.is_estimate for step in steps),
        run["prompt"] and Message.from_json(run["prompt"]),
    )
