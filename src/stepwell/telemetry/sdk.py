"""Builds and installs the SDK's providers. Only `export.py` imports this, and only on demand."""

import importlib
import os
import uuid
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import (
    ConsoleMetricExporter,
    MetricExporter,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.resources import (
    SERVICE_INSTANCE_ID,
    SERVICE_NAME,
    OTELResourceDetector,
    Resource,
)
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter

from stepwell.errors import ConfigError

BATCH_DELAY_MILLISECONDS = 200  # A killed process loses the spans of this last interval.
QUEUED_SPANS = 65_536  # The SDK's default of 2,048 holds less than a second of a busy node's spans.


def install(service_name: str, for_traces: list[str], for_metrics: list[str]) -> None:
    span_exporters = [_span_exporter(kind) for kind in for_traces]
    metric_exporters = [_metric_exporter(kind) for kind in for_metrics]
    resource = _resource(service_name)
    try:
        processors = [_batching(exporter) for exporter in span_exporters]
        readers = [PeriodicExportingMetricReader(exporter) for exporter in metric_exporters]
    except ValueError as error:
        raise ConfigError(f"correct the OTEL_BSP_* or OTEL_METRIC_* variables: {error}") from error

    # The SDK's own exit hook would wait half a minute for a collector that is down.
    if processors:
        tracer_provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for processor in processors:
            tracer_provider.add_span_processor(processor)
        trace.set_tracer_provider(tracer_provider)
    if readers:
        metrics.set_meter_provider(MeterProvider(readers, resource, shutdown_on_exit=False))


def _resource(service_name: str) -> Resource:
    defaults = {SERVICE_NAME: service_name, SERVICE_INSTANCE_ID: str(uuid.uuid4())}
    return Resource.create({**defaults, **OTELResourceDetector().detect().attributes})


def _batching(exporter: SpanExporter) -> BatchSpanProcessor:
    return BatchSpanProcessor(
        exporter,
        schedule_delay_millis=_unless_set("OTEL_BSP_SCHEDULE_DELAY", BATCH_DELAY_MILLISECONDS),
        max_queue_size=_unless_set("OTEL_BSP_MAX_QUEUE_SIZE", QUEUED_SPANS),
    )


def _unless_set(variable: str, default: int) -> int | None:
    """Returns None if the variable is set, which makes the SDK read the variable itself."""
    return None if os.environ.get(variable) else default


def _span_exporter(kind: str) -> SpanExporter:
    if kind == "console":
        return ConsoleSpanExporter()
    exporter: SpanExporter = _otlp_module(kind, "trace_exporter").OTLPSpanExporter()
    return exporter


def _metric_exporter(kind: str) -> MetricExporter:
    if kind == "console":
        return ConsoleMetricExporter()
    exporter: MetricExporter = _otlp_module(kind, "metric_exporter").OTLPMetricExporter()
    return exporter


def _otlp_module(protocol: str, name: str) -> Any:
    transport = protocol.removesuffix("/protobuf")
    try:
        return importlib.import_module(f"opentelemetry.exporter.otlp.proto.{transport}.{name}")
    except ModuleNotFoundError as error:
        raise ConfigError(
            f'the OTLP protocol "{protocol}" needs its exporter: '
            f'run "pip install opentelemetry-exporter-otlp-proto-{transport}", '
            "or choose another with OTEL_EXPORTER_OTLP_PROTOCOL"
        ) from error
