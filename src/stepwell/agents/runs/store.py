"""The statements that read and change conversations, except for a step's transition."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pydantic_core import to_json

from stepwell.agents.endings import Reason
from stepwell.agents.models import Message, Usage
from stepwell.agents.runs.transcript import Transcript
from stepwell.queue.db.statement import Rows, Statement, column, scalar

RunStatus = Literal["queued", "running", "completed", "failed", "cancelled", "continued"]
"""The state of a run. "continued" means that it gave way to the run of a newer message."""
Admission = Literal[
    "accepted",
    "missing",
    "other agent",
    "other context",
    "other partition",
    "other owner",
    "shared id",
    "key taken",
    "sub-agent",
    "busy",
    "outdated",
    "orphan",
    "too deep",
]

_LARGE_REQUEST = 2**19
_BYTES_IN_A_PAGE = 2**20


@dataclass(frozen=True, slots=True)
class RunSummary:
    """A run's state and totals, as the SQL function `describe_run` returns them."""

    state: RunStatus
    reason: Reason | None
    detail: str
    turns: int
    seconds: float | None
    usage: Usage
    continued_by: str | None
    has_error: bool
    """Whether `detail` quotes an exception."""
    has_span: bool

    @classmethod
    def read(cls, run: Mapping[str, Any]) -> "RunSummary":
        return cls(
            run["state"],
            run["reason"],
            run["detail"] or "",
            run["turns"],
            run["seconds"],
            read_usage(run["usage"]),
            run["continued_by"],
            run["has_error"],
            run["has_span"],
        )


@dataclass(frozen=True, slots=True)
class StoredRun:
    number: int
    summary: RunSummary
    awaiting: list[int]
    trace: str | None
    first_position: int
    length: int
    age: float
    context: str
    context_is_raw: bool
    """Whether the context came from SQL, and no node has validated it yet."""
    budget: str | None
    snapshot: str | None
    messages: dict[int, Message]
    waiters: list[int]
    is_child: bool
    steered: bool
    options: Mapping[str, Any]
    withheld: list[int]
    refused: list[int]
    unchecked: list[int]
    source: int | None
    """The number of the run that `Wanted.source` names, or None if there is no such run."""
    owner: str | None
    has_cap: bool

    def awaits(self, job_id: int) -> bool:
        return self.summary.state == "running" and job_id in self.awaiting


class Wanted(NamedTuple):
    """What to load of a run. The comment on the SQL function `load_runs` explains the fields."""

    run: str
    start: int
    until: int | None
    most_bytes: int
    job: int | None
    source: str | None


def usage_row(usage: Usage) -> tuple[int, ...]:
    """Return `usage` in the layout of the column `runs.usage`."""
    return (
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.reasoning_tokens,
        usage.unlisted_tokens,
        int(not usage.reported),
    )


def read_usage(row: list[int]) -> Usage:
    asked, answered, cache_read, cache_write, reasoning, unlisted, unreported = row
    return Usage(asked, answered, cache_read, cache_write, reasoning, not unreported, unlisted)


def submit(requests: list[Mapping[str, Any]], *, wait: bool = False) -> Statement[list[Admission]]:
    """Submit runs. Without `wait`, another transaction's lock fails the statement after 50 ms."""
    function = "submit_runs" if wait else "submit_runs_promptly"
    # In ASCII, because the caller's connection may have any encoding.
    encoded = json.dumps(requests)
    return Statement(
        f"select {{schema}}.{function}(cast(%(requests)s as jsonb))",
        {"requests": encoded},
        lambda rows: list(json.loads(rows[0][0])),
        # A batch holds only small messages, and must not wait behind large statements.
        len(encoded) if len(requests) == 1 and len(encoded) > _LARGE_REQUEST else 0,
    )


def cancel(run_id: str, notify: bool, detail: str = "") -> Statement[tuple[str | None, list[int]]]:
    """Cancel a run. Returns the state that the run was in, and the jobs that it awaited."""
    return Statement(
        "select * from {schema}.cancel_run(%(run)s, %(detail)s, %(notify)s)",
        {"run": run_id, "detail": detail, "notify": notify},
        lambda rows: (rows[0][0], rows[0][1] or []),
    )


def abandon_call(run_id: str, job_id: int, notify: bool) -> Statement[list[int]]:
    """Close a call's approval and cancel its child run. Returns the jobs that the child awaited."""
    return Statement(
        "select {schema}.abandon_call(%(run)s, %(job)s, %(notify)s)",
        {"run": run_id, "job": job_id, "notify": notify},
        scalar,
    )


def sub_agent_calls(run_id: str, job_id: int) -> Statement[str]:
    """What to append to a call's error result, to say what its sub-agent did. It may be empty."""
    return Statement(
        "select {schema}.sub_agent_calls(%(run)s, %(job)s)", {"run": run_id, "job": job_id}, scalar
    )


def stranded(agent: str, idle: float) -> Statement[list[str]]:
    return Statement(
        "select * from {schema}.stranded_runs(%(agent)s, %(idle)s)",
        {"agent": agent, "idle": idle},
        column,
    )


def load(wanted: list[Wanted]) -> Statement[list[str | None]]:
    """Load runs for `read_run`."""
    return Statement(
        "select * from {schema}.load_runs(%(wanted)s)", {"wanted": to_json(wanted).decode()}, column
    )


def load_page(run_id: str, number: int, start: int, until: int) -> Statement[tuple[str, list[int]]]:
    """Read at least one message. Returns the messages as JSON, and which of them are withheld."""
    return Statement(
        "select * from {schema}.load_page(%(run)s, %(number)s, %(start)s, %(until)s, %(bytes)s)",
        {
            "run": run_id,
            "number": number,
            "start": start,
            "until": until,
            "bytes": _BYTES_IN_A_PAGE,
        },
        lambda rows: (rows[0][0], rows[0][1] or []),
        _BYTES_IN_A_PAGE,
    )


def transcript_size(conversation_id: str, start: int) -> Statement[int]:
    return Statement(
        "select {schema}.transcript_size(%(id)s, %(start)s)",
        {"id": conversation_id, "start": start},
        scalar,
    )


def ended(run_ids: list[str]) -> Statement[dict[str, tuple[RunSummary, Any] | None]]:
    """The summary and output of the runs that have ended, and None for those that do not exist."""
    return Statement(
        """
        select wanted, summary::text, output::text
        from json_array_elements_text(%(ids)s) wanted left join lateral (
            select id, finished_at, output,
                   case when finished_at is not null then {schema}.describe_run(run) end as summary
            from {schema}.runs run where id = wanted limit 1
        ) run on true
        where finished_at is not null or id is null
        """,
        {"ids": to_json(run_ids).decode()},
        lambda rows: {
            run_id: summary and (RunSummary.read(json.loads(summary)), json.loads(output or "null"))
            for run_id, summary, output in rows
        },
    )


def transcript(agent: str | None, conversation_id: str) -> Statement[Transcript | None]:
    """Read a whole transcript, or None if the agent has no such conversation."""
    return Statement(
        """
        select position, withheld, body::text from {schema}.messages
        where conversation_id = %(id)s
          and (select {schema}.serves(it, %(agent)s) from {schema}.conversations it
               where id = %(id)s)
        """,
        {"id": conversation_id, "agent": agent},
        _read_transcript,
    )


def read_run(loaded: str | None) -> StoredRun | None:
    if loaded is None:
        return None
    run = json.loads(loaded)
    return StoredRun(
        run["number"],
        RunSummary.read(run["summary"]),
        run["awaiting"] or [],
        run["trace"],
        run["first_position"],
        run["length"],
        run["age"],
        run["context"],
        bool(run["context_is_raw"]),
        run["budget"],
        run["setup"],
        by_position(run["messages"]),
        run["waiters"] or [],
        run["is_child"],
        bool(run["steered"]),
        run["options"] or {},
        run["withheld"] or [],
        run["refused"] or [],
        run["unchecked"] or [],
        run["source"],
        run["owner"],
        run["has_cap"],
    )


def by_position(bodies: Mapping[str, Any]) -> dict[int, Message]:
    return {int(at): Message.from_json(body) for at, body in bodies.items()}


def _read_transcript(rows: Rows) -> Transcript | None:
    whole = Transcript()
    whole.add({position: Message.from_json(json.loads(body)) for position, _, body in rows})
    whole.withheld = {position for position, is_withheld, _ in rows if is_withheld}
    return whole if rows else None
