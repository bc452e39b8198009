"""Gauges for the state of the database, which the leader reports, and for a node's listener."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from typing import NamedTuple
from weakref import WeakSet

from opentelemetry import metrics

from stepwell.telemetry import names

_GAUGES = {
    names.QUEUE_DEPTH: ("{job}", "Jobs that have not ended"),
    names.QUEUE_OLDEST_AGE: ("s", "How long the oldest job that may start has been due"),
    names.QUEUE_HELD: ("{job}", "Available jobs that a pause or a limit holds back"),
    names.QUEUE_UNSERVED: ("{job}", "Jobs that no live node would run"),
    names.TABLE_SIZE: ("By", "A table's size, without its indexes"),
    names.TABLE_INDEX_SIZE: ("By", "The size of a table's indexes"),
    names.TABLE_DEAD_ROWS: ("{row}", "Rows that vacuum has yet to remove"),
    names.TABLE_VACUUM_AGE: ("s", "Time since a table was last vacuumed"),
    names.TABLE_AUTOVACUUM: ("1", "Whether autovacuum visits a table"),
    names.HORIZON_LAG: ("{transaction}", "How far back vacuum is held"),
    names.HORIZON_AGE: ("s", "The age of the oldest transaction that holds vacuum back"),
    names.HISTORY_OVERDUE: ("s", "Time since the oldest partition of history expired"),
    names.LISTENER_DEAF: ("1", "Whether this node's listener is deaf"),
    names.CONNECTIONS_USED: ("{connection}", "Open connections"),
    names.CONNECTIONS_LIMIT: ("{connection}", "Connections allowed"),
    names.NODES: ("{node}", "Nodes whose lease holds"),
    names.SCHEMA_VERSION: ("{migration}", "A layer's newest applied migration"),
}


class Reading(NamedTuple):
    gauge: str
    value: float
    attributes: Mapping[str, str]


class GaugeSet:
    """The latest readings, which exporters collect from their own threads."""

    def __init__(self, schema: str, is_current: Callable[[], bool]) -> None:
        self._schema = schema
        self._is_current = is_current
        self._readings: list[Reading] = []

    def show(self, meter: metrics.Meter, readings: Iterable[Reading]) -> None:
        self._readings = list(readings)
        _gauge_sets_of(meter).add(self)

    def observations(self, gauge: str) -> list[metrics.Observation]:
        return [
            metrics.Observation(value, {names.SCHEMA: self._schema, **attributes})
            for name, value, attributes in (self._readings if self._is_current() else [])
            if name == gauge
        ]


@lru_cache(maxsize=1)
def _gauge_sets_of(meter: metrics.Meter) -> WeakSet[GaugeSet]:
    # A meter keeps only the first callback for a name, and a process may run several nodes.
    gauge_sets: WeakSet[GaugeSet] = WeakSet()

    def observe(gauge: str, options: metrics.CallbackOptions) -> list[metrics.Observation]:
        return [each for gauges in list(gauge_sets) for each in gauges.observations(gauge)]

    for gauge, (unit, description) in _GAUGES.items():
        meter.create_observable_gauge(gauge, [partial(observe, gauge)], unit, description)
    return gauge_sets
