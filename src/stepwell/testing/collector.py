"""An OTLP/HTTP collector on the loopback interface, which keeps what it receives in memory."""

import threading
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from stepwell.testing.otlp import (
    CollectedEvent,
    CollectedPoint,
    CollectedSpan,
    read_points,
    read_spans,
)

__all__ = ["CollectedEvent", "CollectedPoint", "CollectedSpan", "Collector"]

GZIP_OR_DEFLATE = zlib.MAX_WBITS | 32


class Collector:
    """Receives spans and metrics while its `with` block lasts.

    Give its `url` to processes as `OTEL_EXPORTER_OTLP_ENDPOINT`.
    """

    url: str

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._spans: list[CollectedSpan] = []
        self._points: dict[str, dict[str, CollectedPoint]] = {}

    def __enter__(self) -> Self:
        self._server = _Server({"/v1/traces": self._add_spans, "/v1/metrics": self._add_points})
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def spans(self) -> list[CollectedSpan]:
        """The spans received so far, in order of arrival."""
        with self._lock:
            return list(self._spans)

    @property
    def metrics(self) -> dict[str, list[CollectedPoint]]:
        """The latest point of each series, by metric name. A counter's points sum to its total."""
        with self._lock:
            return {name: list(series.values()) for name, series in self._points.items()}

    def _add_spans(self, body: bytes) -> None:
        with self._lock:
            self._spans.extend(read_spans(body))

    def _add_points(self, body: bytes) -> None:
        with self._lock:
            for name, point in read_points(body):
                series = repr((point.resource, point.attributes, point.start))
                self._points.setdefault(name, {})[series] = point


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, routes: Mapping[str, Callable[[bytes], None]]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.routes = routes


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # The client may be killed at any moment.
            super().handle()

    def do_POST(self) -> None:
        self.send_response(self._receive())
        self.send_header("Content-Type", "application/x-protobuf")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""

    def _receive(self) -> HTTPStatus:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            return HTTPStatus.LENGTH_REQUIRED
        body = self.rfile.read(int(length))
        if len(body) < int(length):
            return HTTPStatus.BAD_REQUEST
        if self.path not in self.server.routes:
            return HTTPStatus.NOT_FOUND
        try:
            if self.headers.get("Content-Encoding") in ("gzip", "deflate"):
                body = zlib.decompress(body, GZIP_OR_DEFLATE)
            self.server.routes[self.path](body)
        except (DecodeError, zlib.error):
            return HTTPStatus.BAD_REQUEST
        return HTTPStatus.OK
