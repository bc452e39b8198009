"""Storing the model calls that leave no reply in a run's transcript."""

import json
import time
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from stepwell.agents.ledger.entries import LedgerEntry, model_name
from stepwell.agents.models import Usage
from stepwell.agents.runs.store import usage_row
from stepwell.queue.db.statement import Statement, nothing


class ModelCall(NamedTuple):
    """A call that has ended. Its times are of the monotonic clock."""

    number: int
    """Counts the calls of one attempt, in the order in which they began."""
    model: str
    usage: Usage
    dollars: Decimal | None
    failed: bool
    started: float
    finished: float


class Caller(NamedTuple):
    """The attempt that made a call. The fields are columns of the table `model_calls`."""

    attempt_id: str
    step: str
    position: int


def rows(caller: Caller, calls: Sequence[ModelCall]) -> list[dict[str, Any]]:
    """The calls as the SQL function `insert_model_calls` reads them, if it is called now."""
    now = time.monotonic()
    return [
        {
            **caller._asdict(),
            "number": call.number,
            "model": model_name(call.model),
            "usage": usage_row(call.usage),
            "dollars": None if call.dollars is None else f"{call.dollars:f}",
            "failed": call.failed,
            "started_ago": now - call.started,
            "finished_ago": now - call.finished,
        }
        for call in calls
    ]


def store(
    run_id: str, calls: list[dict[str, Any]], entries: Sequence[LedgerEntry] = ()
) -> Statement[None]:
    """Stores the calls, and adds them to the run's usage. It does no harm to run it twice."""
    return Statement(
        "select {schema}.store_model_calls(%(run)s, %(calls)s::jsonb, %(entries)s::jsonb)",
        {"run": run_id, "calls": json.dumps(calls), "entries": json.dumps(entries)},
        nothing,
    )
