"""Opens httpcore's connections, to the first of a host's addresses that answers."""

import asyncio
import socket
from contextlib import suppress
from contextvars import Context
from typing import Any

import httpcore
from aiohappyeyeballs import start_connection

from stepwell.agents.models.http.network.connection import Connection

# How long an address is tried alone, as RFC 8305 advises. uvloop lacks asyncio's option for this.
_HEAD_START_SECONDS = 0.25
# A reply that is not streamed is silent for minutes, and a NAT forgets a silent connection.
# macOS calls the idle time TCP_KEEPALIVE.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 30, "TCP_KEEPCNT": 5}


class Connector(httpcore.AsyncNetworkBackend):
    async def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> Connection:
        opening = asyncio.create_task(_open(host, port), context=Context())
        try:
            return await opening
        except OSError as error:
            raise httpcore.ConnectError(str(error)) from None
        except asyncio.CancelledError:
            if not (opening.cancelled() or opening.exception()):  # It connected just too late.
                opening.result().abort()
            raise


async def _open(host: str, port: int) -> Connection:
    loop = asyncio.get_running_loop()
    addresses = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    connected = await start_connection(addresses, happy_eyeballs_delay=_HEAD_START_SECONDS)
    _keep_alive(connected)
    return (await loop.create_connection(Connection, sock=connected))[1]


def _keep_alive(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEP_ALIVE.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
