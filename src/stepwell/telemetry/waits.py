"""Spans for the time in which work waited. Each is recorded once its wait is over."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context

from stepwell.telemetry import attempt_context, names, providers

_NEGLIGIBLE = 20_000_000
_LONGEST_DELIVERY = 250_000_000
_REASONS = {None: "delay", "snoozed": "snooze", "released": "retry"}


class Queued(NamedTuple):
    """A job's time in its queue, in nanoseconds by this node's clock."""

    since: int
    reason: str | None
    """As the database stores it: what the job waited for until it was `due`."""
    due: int
    until: int

    def record(self, parent: Context, attributes: Mapping[str, Any]) -> None:
        due = min(max(self.due, self.since), self.until)
        record(_REASONS.get(self.reason) or str(self.reason), self.since, due, parent, attributes)
        record("slot", due, self.until, parent, attributes)


class DatabaseClock:
    """Converts the database's times to this node's, given a claim that has just arrived."""

    def __init__(self, claimed_at: str | None, now: int) -> None:
        # A small lag is the time that the claim took to arrive. Any other means that clocks differ.
        lag = now - nanoseconds(claimed_at) if claimed_at else 0
        self._offset = 0 if 0 <= lag < _LONGEST_DELIVERY else lag

    def __call__(self, moment: str | datetime) -> int:
        return nanoseconds(moment) + self._offset


@lru_cache(maxsize=64)  # The jobs of one claim share their times.
def nanoseconds(moment: str | datetime) -> int:
    parsed = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return round(parsed.timestamp() * 1e6) * 1000


def record(
    reason: str, since: int, until: int, parent: Context | None, attributes: Mapping[str, Any]
) -> None:
    if until - since >= _NEGLIGIBLE and (tracer := providers.tracer()):
        attributes = {**attributes, names.WAIT_REASON: reason}
        tracer.start_span(f"wait {reason}", parent, attributes=attributes, start_time=since).end(
            until
        )


@contextmanager
def waiting(reason: str) -> Iterator[None]:
    """Records the enclosed wait under the current span, if there is one."""
    since = time.time_ns()
    try:
        yield
    finally:
        if trace.get_current_span().get_span_context().is_valid:
            partition = attempt_context.partition.get()
            attributes = {names.PARTITION: partition} if partition else {}
            record(reason, since, time.time_ns(), None, attributes)
