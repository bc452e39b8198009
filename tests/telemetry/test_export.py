import importlib.util
import os
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Iterator
from textwrap import dedent, indent

import httpx
import pytest
from tenacity import Retrying, retry_if_not_result, stop_after_delay, wait_fixed

from stepwell.testing.collector import Collector

IMPORTS = """
import sys
from opentelemetry import metrics, trace
from stepwell.telemetry import export
tracer, meter = trace.get_tracer("test"), metrics.get_meter("test")
"""
WORK = """
tracer.start_span("work").end()
meter.create_counter("jobs").add(2, {"queue": "mail"})
"""
HAS_GRPC = importlib.util.find_spec("opentelemetry.exporter.otlp.proto.grpc") is not None


def invocation(work: str, before: str, variables: dict[str, str]) -> dict:
    program = f"{IMPORTS}{dedent(before)}\nwith export.exporting():\n{indent(dedent(work), '  ')}"
    inherited = {name: value for name, value in os.environ.items() if name[:5] != "OTEL_"}
    return {
        "args": [sys.executable, "-c", program],
        "env": inherited | {f"OTEL_{name}": value for name, value in variables.items()},
        "text": True,
    }


def run(
    work: str = WORK, *, before: str = "", status: int = 0, **variables: str
) -> subprocess.CompletedProcess:
    """Do `work` inside `exporting()` in a new process. Each variable gets the prefix OTEL_."""
    ended = subprocess.run(**invocation(work, before, variables), capture_output=True, timeout=60)
    assert ended.returncode == status, ended.stderr
    return ended


@pytest.fixture
def collector() -> Iterator[Collector]:
    with Collector() as collector:
        yield collector


class TestSetUp:
    @pytest.mark.parametrize(
        "variables",
        [
            {},
            {"SERVICE_NAME": "shop", "EXPORTER_OTLP_ENDPOINT": ""},
            {"TRACES_EXPORTER": "console", "SDK_DISABLED": "TRUE"},
        ],
    )
    def test_the_sdk_is_not_loaded_unless_asked_for(self, variables):
        ended = run(WORK + "print('opentelemetry.sdk.trace' in sys.modules)", **variables)
        assert (ended.stdout, ended.stderr) == ("False\n", "")

    def test_an_endpoint_is_enough_and_each_process_is_an_instance(self, collector):
        for _ in range(2):
            assert run(EXPORTER_OTLP_ENDPOINT=collector.url).stderr == ""
        assert [span.resource["service.name"] for span in collector.spans] == ["stepwell"] * 2
        assert len({span.resource["service.instance.id"] for span in collector.spans}) == 2
        assert [point.value for point in collector.metrics["jobs"]] == [2, 2]

    @pytest.mark.parametrize(
        "variables",
        [
            {"SERVICE_NAME": "shop", "RESOURCE_ATTRIBUTES": "region=eu"},
            {"RESOURCE_ATTRIBUTES": "service.name=shop,region=eu"},
        ],
    )
    def test_the_environment_describes_the_service(self, collector, variables):
        run(EXPORTER_OTLP_ENDPOINT=collector.url, **variables)
        [span] = collector.spans
        assert (span.resource["service.name"], span.resource["region"]) == ("shop", "eu")

    def test_a_signal_has_an_endpoint_and_an_exporter_of_its_own(self, collector):
        url = f"{collector.url}/v1/traces"
        ended = run(EXPORTER_OTLP_TRACES_ENDPOINT=url, METRICS_EXPORTER="console")
        assert [span.name for span in collector.spans] == ["work"]
        assert '"name": "jobs"' in ended.stdout

    def test_a_signal_can_be_turned_off_or_sent_two_ways(self, collector):
        exporters = {"TRACES_EXPORTER": "otlp, console", "METRICS_EXPORTER": "none"}
        ended = run(EXPORTER_OTLP_ENDPOINT=collector.url, **exporters)
        assert '"name": "work"' in ended.stdout
        assert (len(collector.spans), collector.metrics) == (1, {})

    @pytest.mark.parametrize(
        ("variables", "advice"),
        [
            ({"TRACES_EXPORTER": "zipkin"}, 'use "otlp", "console" or "none"'),
            ({"EXPORTER_OTLP_PROTOCOL": "http/json"}, '"http/protobuf" or "grpc"'),
            ({"BSP_MAX_QUEUE_SIZE": "-1"}, "OTEL_BSP_"),
            pytest.param(
                {"EXPORTER_OTLP_PROTOCOL": "grpc"},
                "pip install opentelemetry-exporter-otlp-proto-grpc",
                marks=pytest.mark.skipif(HAS_GRPC, reason="the gRPC exporter is installed"),
            ),
        ],
    )
    def test_a_wrong_setting_says_what_to_do(self, collector, variables, advice):
        ended = run(status=1, EXPORTER_OTLP_ENDPOINT=collector.url, **variables)
        error = ended.stderr.splitlines()[-1]
        assert error.startswith("stepwell.errors.ConfigError")
        assert advice in error

    def test_the_providers_of_the_application_are_kept_and_flushed(self, collector):
        own = """
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
            provider = TracerProvider(shutdown_on_exit=False)
            provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter(), 512, 600_000))
            trace.set_tracer_provider(provider)
            metrics.set_meter_provider(metrics.NoOpMeterProvider())
        """
        ended = run(before=own, EXPORTER_OTLP_ENDPOINT=collector.url)
        assert '"name": "work"' in ended.stdout
        assert (collector.spans, collector.metrics, ended.stderr) == ([], {}, "")


class TestDelivery:
    def test_spans_leave_while_the_process_runs(self, collector):
        variables = {"EXPORTER_OTLP_ENDPOINT": collector.url}
        arguments = invocation(WORK + "sys.stdin.read()", "", variables)
        with subprocess.Popen(**arguments, stdin=subprocess.PIPE) as process:
            patience = {"stop": stop_after_delay(30), "wait": wait_fixed(0.01)}
            Retrying(retry=retry_if_not_result(bool), **patience)(lambda: collector.spans)
            process.kill()
        assert [span.name for span in collector.spans] == ["work"]

    def test_an_error_still_flushes(self, collector):
        variables = {"EXPORTER_OTLP_ENDPOINT": collector.url, "BSP_SCHEDULE_DELAY": "600000"}
        run(WORK + "sys.exit(3)", status=3, **variables)
        assert len(collector.spans) == 1

    @pytest.mark.slow
    def test_a_burst_is_not_dropped(self, collector):
        burst = """
            export.FLUSH_TIMEOUT = 50
            for _ in range(10_000): tracer.start_span("work").end()
        """
        run(burst, EXPORTER_OTLP_ENDPOINT=collector.url)
        assert len(collector.spans) == 10_000

    @pytest.mark.parametrize("state", ["down", "hanging"])
    def test_a_broken_collector_does_not_hold_up_the_exit(self, state):
        with socket.socket() as broken:
            broken.bind(("127.0.0.1", 0))
            if state == "hanging":
                broken.listen()
            ended = run(
                before="export.FLUSH_TIMEOUT = 0.2",
                EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{broken.getsockname()[1]}",
                EXPORTER_OTLP_TIMEOUT="600",
            )
        assert "gave up on the last telemetry" in ended.stderr


class TestCollector:
    def test_a_span_arrives_whole(self, collector):
        work = """
            with tracer.start_as_current_span("send", kind=trace.SpanKind.PRODUCER) as send:
                links = [trace.Link(send.get_span_context())]
                span = tracer.start_span("work", links=links, attributes={"n": 0, "tags": ["a"]})
                span.add_event("retry", {"late": True})
                span.set_status(trace.StatusCode.ERROR, "it broke")
                span.end()
        """
        run(work, EXPORTER_OTLP_ENDPOINT=collector.url, EXPORTER_OTLP_COMPRESSION="gzip")
        span, send = collector.spans
        assert (send.kind, send.parent_id, send.failed) == ("producer", None, False)
        assert (span.trace_id, span.parent_id) == (send.trace_id, send.span_id)
        assert span.links == [(send.trace_id, send.span_id)]
        assert span.attributes == {"n": 0, "tags": ["a"]}
        assert (span.failed, span.status_message) == (True, "it broke")
        assert [(each.name, each.attributes) for each in span.events] == [("retry", {"late": True})]
        assert send.start <= span.start <= span.end <= send.end

    def test_a_series_keeps_only_its_latest_point(self, collector):
        work = """
            jobs, wait = meter.create_counter("jobs"), meter.create_histogram("wait")
            for seconds in (0.5, 2):
                jobs.add(1, {"queue": "mail"})
                wait.record(seconds)
                export.flush()
        """
        run(work, EXPORTER_OTLP_ENDPOINT=collector.url)
        [jobs], [wait] = collector.metrics["jobs"], collector.metrics["wait"]
        assert (jobs.attributes, jobs.value) == ({"queue": "mail"}, 2)
        assert (wait.count, wait.sum) == (2, 2.5)

    def test_broken_requests_are_refused_quietly(self, collector, capfd):
        threads_before = set(threading.enumerate())
        with socket.create_connection(("127.0.0.1", httpx.URL(collector.url).port)) as killed:
            killed.sendall(b"POST /v1/traces HTTP/1.1\r\nContent-Length: 100\r\n\r\nhalf")
            killed.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        with httpx.Client(base_url=collector.url, trust_env=False) as client:
            assert client.post("/v1/traces", content=b"\xff").status_code == 400
            assert client.post("/v1/logs", content=b"").status_code == 404
        for handler in set(threading.enumerate()) - threads_before:
            handler.join()
        assert (collector.spans, capfd.readouterr().err) == ([], "")
