"""The health check over HTTP, on threads that need neither the event loop nor the database."""

import json
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from stepwell.errors import ConfigError
from stepwell.runtime.concurrency import forks
from stepwell.runtime.node.health import Health

logger = logging.getLogger("stepwell")

Check = Callable[[], list[Health]]


def not_running(why: str) -> Health:
    return Health("", {"running": why}, {})


@contextmanager
def serving_health(host: str, port: int | None, check: Check) -> Iterator[None]:
    if port is None:
        yield
        return
    try:
        server = _Server(host, port, check)
    except (OSError, UnicodeError) as error:
        raise ConfigError(
            f"cannot serve the health check on {host}, port {port} ({error}): "
            "choose another --health-port or --health-host"
        ) from None
    forks.withhold(server)
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        logger.info("the health check is on %s, port %d", *server.socket.getsockname()[:2])
        try:
            yield
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, check: Check) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.check = check
        super().__init__((host, port), _Handler)

    def handle_error(self, request: object, client_address: object) -> None:
        logger.debug("a health check went unanswered", exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5

    def do_GET(self) -> None:
        nodes = self.server.check()
        ok = all(node.ok for node in nodes)
        report = {"ok": ok, "nodes": [{"ok": node.ok, **asdict(node)} for node in nodes]}
        body = f"{json.dumps(report)}\n".encode()
        self.send_response(HTTPStatus.OK if ok else HTTPStatus.SERVICE_UNAVAILABLE)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        """Requests are not logged, since an orchestrator sends one every few seconds."""
