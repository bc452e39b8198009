"""Opens httpcore's connections, to the first of a host's addresses that answers."""

import asyncio
import socket
from contextlib import suppress
from contextvars import Context
from ipaddress import ip_address
from itertools import chain, zip_longest
from typing import Any

import httpcore

from stepwell.agents.models.http.network.connection import Connection

# How long an address is tried alone, as RFC 8305 advises. uvloop lacks asyncio's option for this.
_HEAD_START_SECONDS = 0.25
# A reply that is not streamed is silent for minutes, and a NAT forgets a silent connection.
# macOS calls the idle time TCP_KEEPALIVE.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 30, "TCP_KEEPCNT": 5}


class Connector(httpcore.AsyncNetworkBackend):
    async def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> Connection:
        try:
            connection = await _first_to_answer(await _addresses(host, port), port)
        except OSError as error:
            raise httpcore.ConnectError(str(error)) from None
        _keep_alive(connection.get_extra_info("socket"))
        return connection


async def _addresses(host: str, port: int) -> list[str]:
    """The two families take turns, since a network often drops all the packets of one."""
    with suppress(ValueError):
        return [str(ip_address(host))]
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    families: dict[int, list[str]] = {}
    for family, *_, address in found:
        families.setdefault(family, []).append(str(address[0]))
    return list(filter(None, chain(*zip_longest(*families.values()))))


async def _first_to_answer(addresses: list[str], port: int) -> Connection:
    tries: list[asyncio.Task[Connection]] = []
    winner = None
    try:
        while winner is None:
            if addresses:
                tries.append(asyncio.create_task(_open(addresses.pop(0), port), context=Context()))
            if not (pending := [each for each in tries if not each.done()]):
                raise OSError("; ".join(str(each.exception()) for each in tries))
            patience = _HEAD_START_SECONDS if addresses else None
            await asyncio.wait(pending, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            winner = next((each for each in tries if each.done() and not each.exception()), None)
        return winner.result()
    finally:
        for each in tries:
            if each is not winner:
                each.cancel()
                each.add_done_callback(_discard)


async def _open(address: str, port: int) -> Connection:
    return (await asyncio.get_running_loop().create_connection(Connection, address, port))[1]


def _discard(opening: asyncio.Task[Connection]) -> None:
    if not (opening.cancelled() or opening.exception()):
        opening.result().abort()


def _keep_alive(connection: socket.socket | None) -> None:
    if connection is None:  # The server has hung up already.
        return
    with suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEP_ALIVE.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
