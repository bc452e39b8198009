"""Sets up export from the standard `OTEL_*` variables, and flushes it on the way out.

For programs such as `stepwell worker`. The library itself never installs a provider.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opentelemetry import metrics, trace

from stepwell.errors import ConfigError
from stepwell.telemetry import names, providers
from stepwell.telemetry.loggers import get_logger

FLUSH_TIMEOUT = 3.0

logger = get_logger(__name__)


@contextmanager
def exporting(service_name: str = names.SYSTEM) -> Iterator[None]:
    """Calls `set_up_export()` on entry, and flushes on exit."""
    flush_export = set_up_export(service_name)
    try:
        yield
    finally:
        flush_export()


def set_up_export(service_name: str = names.SYSTEM) -> Callable[[], None]:
    """Install the providers that the environment asks for and the application has not set.

    Call the result before the process ends. `OTEL_SERVICE_NAME` overrides `service_name`.
    """
    for_traces = _exporters_for("TRACES") if _tracer_provider_is_unset() else []
    for_metrics = _exporters_for("METRICS") if _meter_provider_is_unset() else []
    if for_traces or for_metrics:
        # Imported late, so that a process that exports nothing does not load the SDK.
        from stepwell.telemetry import sdk

        sdk.install(service_name, for_traces, for_metrics)
    return flush


def flush() -> None:
    """Send what any provider still holds, waiting `FLUSH_TIMEOUT` seconds at most."""
    # The SDK ignores the timeout that it is given, hence threads that can be abandoned.
    threads = [
        threading.Thread(target=force_flush, name="stepwell-flush", daemon=True)
        for provider in (trace.get_tracer_provider(), metrics.get_meter_provider())
        if (force_flush := getattr(provider, "force_flush", None))
    ]
    deadline = time.monotonic() + FLUSH_TIMEOUT
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(deadline - time.monotonic())
    if any(thread.is_alive() for thread in threads):
        logger.warning(
            "gave up on the last telemetry after %g s: check the collector", FLUSH_TIMEOUT
        )


def _exporters_for(signal: str) -> list[str]:
    """Returns the exporters named in the environment: each is "console" or an OTLP protocol."""
    if _setting("OTEL_SDK_DISABLED") == "true":
        return []
    variable = f"OTEL_{signal}_EXPORTER"
    wanted = _setting(variable) or ("otlp" if _otlp_setting(signal, "ENDPOINT") else "none")
    kinds = {kind.strip() for kind in wanted.split(",")} - {"none", ""}
    if not kinds <= {"otlp", "console"}:
        raise ConfigError(
            f'{variable} is "{wanted}": use "otlp", "console" or "none", '
            "or set a provider in your own module"
        )
    return [_protocol_for(signal) if kind == "otlp" else kind for kind in sorted(kinds)]


def _protocol_for(signal: str) -> str:
    protocol = _otlp_setting(signal, "PROTOCOL") or "http/protobuf"
    if protocol not in ("http/protobuf", "grpc"):
        raise ConfigError(
            f'the OTLP protocol "{protocol}" is not supported: '
            'set OTEL_EXPORTER_OTLP_PROTOCOL to "http/protobuf" or "grpc"'
        )
    return protocol


def _otlp_setting(signal: str, name: str) -> str:
    return _setting(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or _setting(f"OTEL_EXPORTER_OTLP_{name}")


def _setting(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()


def _tracer_provider_is_unset() -> bool:
    return isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _meter_provider_is_unset() -> bool:
    turned_off = isinstance(metrics.get_meter_provider(), metrics.NoOpMeterProvider)
    return providers.meter() is None and not turned_off
