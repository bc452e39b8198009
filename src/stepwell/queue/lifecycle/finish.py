"""Outcomes of attempts, and the statements that commit them."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import to_json

from stepwell.queue.db.statement import Rows, Statement

Kind = Literal["completed", "retry", "snoozed", "cancelled", "discarded", "rescued", "released"]
Verdict = Kind | Literal["lost", "recorded"]
"""What the database made of an outcome.

`lost` means that the claim no longer held. `recorded` means that the job's next finish applies it.
"""


class Outcome:
    """How an attempt ended.

    An outcome is encoded as JSON at once, so that sending a group only has to concatenate bytes.

    The details are `result`, `error`, `delay`, `signal`, `reason`, `next`, `then` and `grow`.
    `attached` is an SQL function's name and its payload.
    """

    __slots__ = ("delay", "encoded", "error", "function", "job_id", "kind", "payload", "token")

    def __init__(
        self,
        job_id: int,
        token: int,
        kind: Kind,
        attached: tuple[str, Any] | None = None,
        **details: Any,
    ) -> None:
        self.job_id = job_id
        self.token = token
        self.kind = kind
        self.error: Mapping[str, str] | None = details.get("error")
        self.delay: float | None = details.get("delay")
        self.encoded = b'"%d":%b' % (job_id, to_json({"token": token, "kind": kind, **details}))
        self.function = to_json(attached[0]) if attached else b""
        self.payload = b'"%d":%b' % (job_id, to_json(attached[1])) if attached else b""

    @property
    def size(self) -> int:
        return len(self.encoded) + len(self.payload)


@dataclass(slots=True)
class Finished:
    """The database's answer to a group of outcomes."""

    overruled: dict[int, Verdict] = field(default_factory=dict)
    replies: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, report: Mapping[str, Any]) -> "Finished":
        verdicts: tuple[Verdict, ...] = ("lost", "cancelled", "discarded", "recorded", "completed")
        overruled = {job_id: each for each in verdicts for job_id in report.get(each) or ()}
        return cls(overruled, report.get("replies") or {})

    def verdict(self, outcome: Outcome) -> Verdict:
        return self.overruled.get(outcome.job_id, outcome.kind)


def encode_group(outcomes: Sequence[Outcome]) -> dict[str, str | None]:
    """The parameters `outcomes` and `attached`, as the database's `finish` takes them."""
    payloads = defaultdict(list)
    for outcome in outcomes:
        if outcome.function:
            payloads[outcome.function].append(outcome.payload)
    calls = [
        b'{"function":%b,"payloads":{%b}}' % (function, b",".join(payloads[function]))
        for function in sorted(payloads)  # A fixed order keeps their locks from deadlocking.
    ]
    return {
        "outcomes": (b"{%b}" % b",".join([outcome.encoded for outcome in outcomes])).decode(),
        "attached": (b"[%b]" % b",".join(calls)).decode() if calls else None,
    }


def finish(
    outcomes: Sequence[Outcome], notify: bool, *, wait: bool, size: int = 0
) -> Statement[Finished]:
    """Commits outcomes. Unless `wait` is true, it fails if another transaction's lock blocks it."""
    return _call("finish" if wait else "finish_promptly", outcomes, notify, size)


def finish_in_transaction(outcome: Outcome, notify: bool) -> Statement[Finished]:
    """Completes a job in the job's own transaction, whatever its isolation level."""
    return _call("finish_in_transaction", [outcome], notify)


def _call(
    function: str, outcomes: Sequence[Outcome], notify: bool, size: int = 0
) -> Statement[Finished]:
    return Statement(
        f"select {{schema}}.{function}(%(outcomes)s, %(notify)s, %(attached)s)::text",
        {"notify": notify, **encode_group(outcomes)},
        _read,
        size,
    )


def _read(rows: Rows) -> Finished:
    return Finished.read(json.loads(rows[0][0]))
