"""The application's tracer and meter, or None while it has set none.

Callers skip their work on None, which is what makes telemetry nearly free when it is off.
"""

import logging
import os
from contextvars import ContextVar
from functools import lru_cache
from typing import NamedTuple

from opentelemetry import metrics, trace

from stepwell.telemetry import names

logger = logging.getLogger("stepwell")


class Observers(NamedTuple):
    tracer: trace.Tracer | None = None
    meter: metrics.Meter | None = None
    shows_content: bool = False
    """Whether prompts, replies, tool arguments, results and error messages may go on spans."""


NOBODY = Observers()

pinned: ContextVar[Observers | None] = ContextVar("stepwell.observers", default=None)
"""The current attempt's observers, cached since each look-up reads the environment."""


def look_up() -> Observers:
    tracer = _tracer_of(trace.get_tracer_provider())
    content = tracer and _asks_for_spans(os.environ.get(names.CAPTURE_CONTENT_VARIABLE, ""))
    return Observers(tracer, _meter_of(metrics.get_meter_provider()), bool(content))


def current() -> Observers:
    return pinned.get() or look_up()


def enabled() -> bool:
    return current() != NOBODY


def tracer() -> trace.Tracer | None:
    return current().tracer


def meter() -> metrics.Meter | None:
    return current().meter


@lru_cache(maxsize=1)
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer | None:
    return None if _is_placeholder(provider) else provider.get_tracer(names.SYSTEM)


@lru_cache(maxsize=1)
def _meter_of(provider: metrics.MeterProvider) -> metrics.Meter | None:
    return None if _is_placeholder(provider) else provider.get_meter(names.SYSTEM)


@lru_cache(maxsize=8)
def _asks_for_spans(setting: str) -> bool:
    mode = setting.strip().upper() or "NO_CONTENT"
    if mode not in ("NO_CONTENT", "EVENT_ONLY", "SPAN_ONLY", "SPAN_AND_EVENT"):
        logger.warning(
            "%s=%s is not understood, so no content is recorded: use SPAN_ONLY or NO_CONTENT",
            names.CAPTURE_CONTENT_VARIABLE,
            setting,
        )
    return mode in ("SPAN_ONLY", "SPAN_AND_EVENT")


def _is_placeholder(provider: object) -> bool:
    # The API packages define only proxies and no-ops; the meter's proxy has no public name.
    return type(provider).__module__.startswith(("opentelemetry.trace", "opentelemetry.metrics"))
