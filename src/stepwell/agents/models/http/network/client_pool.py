"""Lends each call an HTTP client of its own, and closes the clients with their event loop."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Generic, NamedTuple, Protocol, TypeVar

KEEP_ALIVE_SECONDS = 5


class Closable(Protocol):
    async def aclose(self) -> None: ...


Client = TypeVar("Client", bound=Closable)


class _LastUse(NamedTuple):
    address: str
    ended_at: float


class ClientPool(Generic[Client]):
    """Calls do not share a client, since httpx's own pool slows quadratically with its size.

    A connection belongs to the loop that opened it, so each loop has clients of its own.
    """

    def __init__(self, new_client: Callable[[], Client]) -> None:
        self._new_client = new_client
        self._idle: dict[asyncio.AbstractEventLoop, dict[Client, _LastUse]] = {}
        self._closers: dict[asyncio.AbstractEventLoop, AsyncGenerator[None, None]] = {}

    @asynccontextmanager
    async def borrow(self, address: str) -> AsyncIterator[Client]:
        loop = asyncio.get_running_loop()
        idle = await self._idle_of(loop)
        client = _choose(idle, address, loop.time()) or self._new_client()
        idle.pop(client, None)
        try:
            yield client
        finally:
            idle[client] = _LastUse(address, loop.time())

    async def _idle_of(self, loop: asyncio.AbstractEventLoop) -> dict[Client, _LastUse]:
        if loop not in self._idle:
            self._forget_closed_loops()
            self._idle[loop] = {}
            self._closers[loop] = self._close_with(loop)
            await anext(self._closers[loop])
        return self._idle[loop]

    async def _close_with(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
        # asyncio has no shutdown hook, but it does close open async generators before it ends.
        try:
            yield
        finally:
            self._closers.pop(loop, None)
            for client in list(self._idle.pop(loop, {})):
                await client.aclose()

    def _forget_closed_loops(self) -> None:
        for loop in list(self._idle):
            if loop.is_closed():
                self._idle.pop(loop, None)
                self._closers.pop(loop, None)


def _choose(idle: dict[Client, _LastUse], address: str, now: float) -> Client | None:
    """The latest client to have called the address, or else one whose connection has expired."""
    for client, use in reversed(idle.items()):
        if use.address == address or now - use.ended_at > KEEP_ALIVE_SECONDS:
            return client
    return None
