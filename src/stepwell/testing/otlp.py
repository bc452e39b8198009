"""Reads OTLP's protobuf requests into plain values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status


@dataclass(frozen=True)
class CollectedEvent:
    name: str
    attributes: dict[str, Any]
    time: int


@dataclass(frozen=True)
class CollectedSpan:
    """Ids are in hex, and times in nanoseconds since the epoch."""

    name: str
    kind: str  # "internal", "server", "client", "producer" or "consumer"
    trace_id: str
    span_id: str
    parent_id: str | None
    links: list[tuple[str, str]]  # (trace id, span id)
    attributes: dict[str, Any]
    resource: dict[str, Any]
    start: int
    end: int
    failed: bool
    status_message: str
    events: list[CollectedEvent]


@dataclass(frozen=True)
class CollectedPoint:
    """A counter or a gauge has a `value`; a histogram has a `count` and a `sum`."""

    attributes: dict[str, Any]
    resource: dict[str, Any]
    start: int
    value: float | None
    count: int | None
    sum: float | None


def read_spans(body: bytes) -> Iterator[CollectedSpan]:
    for source in ExportTraceServiceRequest.FromString(body).resource_spans:
        resource = _attributes(source.resource.attributes)
        for scope in source.scope_spans:
            yield from (_span(span, resource) for span in scope.spans)


def read_points(body: bytes) -> Iterator[tuple[str, CollectedPoint]]:
    """Yields each point with the name of its metric."""
    for source in ExportMetricsServiceRequest.FromString(body).resource_metrics:
        resource = _attributes(source.resource.attributes)
        for metric in (metric for scope in source.scope_metrics for metric in scope.metrics):
            if kind := metric.WhichOneof("data"):
                for point in getattr(metric, kind).data_points:
                    yield metric.name, _point(point, resource, is_number=kind in ("sum", "gauge"))


def _span(span: Span, resource: dict[str, Any]) -> CollectedSpan:
    return CollectedSpan(
        name=span.name,
        kind=Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_").lower(),
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        parent_id=span.parent_span_id.hex() or None,
        links=[(link.trace_id.hex(), link.span_id.hex()) for link in span.links],
        attributes=_attributes(span.attributes),
        resource=resource,
        start=span.start_time_unix_nano,
        end=span.end_time_unix_nano,
        failed=span.status.code == Status.STATUS_CODE_ERROR,
        status_message=span.status.message,
        events=[
            CollectedEvent(event.name, _attributes(event.attributes), event.time_unix_nano)
            for event in span.events
        ],
    )


def _point(point: Any, resource: dict[str, Any], *, is_number: bool) -> CollectedPoint:
    return CollectedPoint(
        attributes=_attributes(point.attributes),
        resource=resource,
        start=point.start_time_unix_nano,
        value=(point.as_double or point.as_int) if is_number else None,
        count=None if is_number else point.count,
        sum=None if is_number else point.sum,
    )


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case scalar:
            return getattr(value, scalar)
