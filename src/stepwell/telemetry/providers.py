"""The application's tracer and meter, or None while it has set none.

Callers skip their work on None, which is what makes telemetry nearly free when it is off.
"""

from contextvars import ContextVar
from functools import lru_cache
from typing import NamedTuple

from opentelemetry import metrics, trace

from stepwell.telemetry import names


class Observers(NamedTuple):
    tracer: trace.Tracer | None
    meter: metrics.Meter | None


NOBODY = Observers(None, None)

pinned: ContextVar[Observers | None] = ContextVar("stepwell.observers", default=None)
"""Those that an attempt began with. Looking for a provider that is not set takes a while."""


def look_up() -> Observers:
    return Observers(
        _tracer_of(trace.get_tracer_provider()), _meter_of(metrics.get_meter_provider())
    )


def enabled() -> bool:
    return (pinned.get() or look_up()) != NOBODY


def tracer() -> trace.Tracer | None:
    observers = pinned.get()
    return observers.tracer if observers else _tracer_of(trace.get_tracer_provider())


def meter() -> metrics.Meter | None:
    observers = pinned.get()
    return observers.meter if observers else _meter_of(metrics.get_meter_provider())


@lru_cache(maxsize=1)
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer | None:
    return None if _is_placeholder(provider) else provider.get_tracer(names.SYSTEM)


@lru_cache(maxsize=1)
def _meter_of(provider: metrics.MeterProvider) -> metrics.Meter | None:
    return None if _is_placeholder(provider) else provider.get_meter(names.SYSTEM)


def _is_placeholder(provider: object) -> bool:
    # The API packages define only proxies and no-ops; the meter's proxy has no public name.
    return type(provider).__module__.startswith(("opentelemetry.trace", "opentelemetry.metrics"))
