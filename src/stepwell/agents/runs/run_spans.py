"""A run's own span, `invoke_agent`, which is the parent of its steps' spans.

An open span is lost if its node dies. So the span's ids and the sampler's answer are stored when
the run begins, and the span is exported when the run has ended. See `sql/run_spans.sql`.
"""

import json
import time
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from opentelemetry.trace import INVALID_SPAN, Span, StatusCode, Tracer
from pydantic_core import to_json

from stepwell.agents import ids
from stepwell.agents.runs.store import RunSummary
from stepwell.queue.db.statement import Statement
from stepwell.runtime.connections.database import Database
from stepwell.telemetry import deferred, genai, names, propagation, waits
from stepwell.telemetry.deferred import Outline, Reserved

EndedSpan = Mapping[str, Any]
"""An element of the result of the SQL function `take_ended_spans`."""


class Origin(NamedTuple):
    """How a run's span begins. `caller` and `continues` are those of `Outline`."""

    agent: str
    caller: str | None
    continues: bool

    def outline(self, run_id: str | None, partition: str | None) -> Outline:
        """`run_id` is None once the conversation has been deleted."""
        attributes = {
            names.GEN_AI_OPERATION: "invoke_agent",
            names.AGENT_NAME: self.agent,
            names.CONVERSATION_ID: run_id and ids.conversation_of(run_id),
            names.RUN_ID: run_id,
            names.PARTITION: partition,
        }
        known = {key: value for key, value in attributes.items() if value is not None}
        return Outline(f"invoke_agent {self.agent}", known, self.caller, self.continues)


async def begin(
    database: Database, tracer: Tracer, run_id: str, origin: Origin, partition: str | None
) -> str | None:
    """Give the run a span, unless another node has already done so. Returns the run's span."""
    outline = origin.outline(run_id, partition)
    stand_in: Span = INVALID_SPAN
    if deferred.is_supported(tracer):
        reserved = deferred.reserve(tracer, outline)
    else:
        # This tracer cannot be given ids later, so the steps need a parent that is exported now.
        attributes = {k: v for k, v in outline.attributes.items() if k != names.GEN_AI_OPERATION}
        first = outline._replace(name=f"start_run {origin.agent}", attributes=attributes)
        stand_in = first.start(tracer)
        reserved = Reserved(propagation.to_text(stand_in), stand_in.is_recording(), {})
    if reserved.trace is None:
        return None
    begun = {**origin._asdict(), **reserved._asdict(), "has_stand_in": stand_in is not INVALID_SPAN}
    kept = await database.load_batched(_store_promptly, (run_id, begun))
    kept = kept or (await database.run(_store([(run_id, begun)], wait=True)))[0]
    if kept == reserved.trace:
        stand_in.end()
    return kept


def record_duration(agent: str, summary: RunSummary) -> None:
    """Record the duration of a run that has no span. `export` records those of the others."""
    if not summary.has_span:
        genai.record_run_duration(agent, summary.seconds or 0, summary.reason)


def take_ended(limit: int) -> Statement[list[EndedSpan]]:
    return Statement(
        "select * from {schema}.take_ended_spans(%(limit)s)",
        {"limit": limit},
        lambda rows: [json.loads(row[0]) for row in rows],
    )


def export(tracer: Tracer, ended: EndedSpan, taken_at: int) -> None:
    """`taken_at` is the value of `time.time_ns()` when the database's answer came."""
    begun = ended["begun"]
    summary = RunSummary.read({**ended["summary"], "detail": None, "continued_by": None})
    if summary.seconds is not None:
        genai.record_run_duration(ended["last_agent"], summary.seconds, summary.reason)
    if not begun["recorded"]:
        return

    # Both times are on nodes' clocks, as the children's are, since the database's may differ.
    start = waits.DatabaseClock(begun["database_time"], begun["node_time"])(begun["start"])
    queued = _nanoseconds(ended["queued"])
    shortest = queued + _nanoseconds(summary.seconds or 0)
    end = max(taken_at - _nanoseconds(ended["ago"]), start + shortest)

    origin = Origin(begun["agent"], begun["caller"], begun["continues"])
    outline = origin.outline(ended["run"], ended["partition"])
    if deferred.is_supported(tracer) and not begun["has_stand_in"]:
        reserved = Reserved(ended["trace"], True, begun["sampler_attributes"])
        span = deferred.start(tracer, outline, reserved, start)
    else:
        span = outline._replace(caller=ended["trace"], continues=True).start(tracer, start)
    partition = {names.PARTITION: ended["partition"]} if ended["partition"] else {}
    parent = propagation.to_context(ended["trace"])
    waits.record("conversation", start, start + queued, parent, partition)
    span.set_attributes(_totals(summary, ended["dollars"]))
    if ended["last_agent"] != origin.agent:
        span.set_attribute(names.RUN_HANDED_TO, ended["last_agent"])
    if summary.reason is not None:
        span.set_attribute(names.ERROR_TYPE, summary.reason)
        span.set_status(StatusCode.ERROR)
    span.end(end)


def _totals(summary: RunSummary, dollars: float | None) -> dict[str, Any]:
    # The totals have their own attribute names, or a back end would add them to the model calls'.
    totals = {
        names.RUN_STATE: summary.state,
        names.RUN_DURATION: float(summary.seconds or 0),
        names.RUN_TURNS: summary.turns,
        names.RUN_INPUT_TOKENS: summary.usage.input_tokens,
        names.RUN_OUTPUT_TOKENS: summary.usage.output_tokens + summary.usage.unlisted_tokens,
    }
    return totals if dollars is None else {**totals, names.RUN_COST: float(dollars)}


def _nanoseconds(seconds: float) -> int:
    return int(max(seconds, 0) * 1e9)  # The database's clock may have been set back.


def _store(spans: list[tuple[str, Mapping[str, Any]]], wait: bool) -> Statement[list[str | None]]:
    return Statement(
        "select {schema}.begin_run_spans(%(spans)s, %(now)s, %(wait)s)::text",
        {"spans": to_json(dict(spans)).decode(), "now": time.time_ns(), "wait": wait},
        lambda rows: list(map(json.loads(rows[0][0]).get, (run_id for run_id, _ in spans))),
    )


_store_promptly = partial(_store, wait=False)
