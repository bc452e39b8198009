"""Serves a dashboard on its own server, without a host application."""

import asyncio
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from stepwell.errors import ConfigError
from stepwell.web.security.access import Auth
from stepwell.web.security.addresses import as_address, is_loopback
from stepwell.web.views.rendering import compile_templates


def listen(host: str, port: int, auth: Auth) -> socket.socket:
    if auth == "loopback" and not is_loopback(host):
        raise ConfigError(
            f'"{host}" is not a loopback address, so anyone could reach the dashboard: '
            "leave out --no-auth or --host"
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    # Or the body of each response would wait 40 ms for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if (address := as_address(host)) is not None and address.is_unspecified:
        host = "localhost"
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"


def link_with(url: str, secret: str) -> str:
    """A link that signs in. A browser sends a fragment to no server, and in no Referer."""
    return f"{url}#token={secret}"


class DashboardServer(uvicorn.Server):
    """A uvicorn server that leaves signals to its caller, which has other things to close too."""

    def __init__(self, dashboard: ASGIApp) -> None:
        super().__init__(
            uvicorn.Config(
                dashboard,
                log_config=None,
                log_level="warning",
                lifespan="off",
                ws="none",
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=5,
            )
        )

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def serve_until_signalled(
        self, listener: socket.socket, announce: Callable[[str], None]
    ) -> None:
        """Serves until SIGINT or SIGTERM. Calls `announce` with the URL once those are handled."""
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, setattr, self, "should_exit", True)
        compile_templates()
        announce(url_of(listener))
        await self.serve([listener])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # An event stream would hold up the shutdown. Its client reconnects with the last id.
        for connection in list(self.server_state.connections):
            connection.transport.close()
        await super().shutdown(sockets)
