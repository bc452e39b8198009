"""Spreads the calls of one event loop over small HTTP clients, and closes them with the loop."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Generic, Protocol, TypeVar

# httpx's own pool slows quadratically with its size, so each client's open calls are capped.
CALLS_PER_CLIENT = 16


class Closable(Protocol):
    async def aclose(self) -> None: ...


Client = TypeVar("Client", bound=Closable)


class ClientPool(Generic[Client]):
    """A connection belongs to the loop that opened it, so each loop has clients of its own."""

    def __init__(self, new_client: Callable[[], Client]) -> None:
        self._new_client = new_client
        self._loads: dict[asyncio.AbstractEventLoop, dict[Client, int]] = {}
        self._closers: dict[asyncio.AbstractEventLoop, AsyncGenerator[None, None]] = {}

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Client]:
        loads = await self._loads_of(asyncio.get_running_loop())
        client = next((c for c, calls in loads.items() if calls < CALLS_PER_CLIENT), None)
        client = client or self._new_client()
        loads[client] = loads.get(client, 0) + 1
        try:
            yield client
        finally:
            loads[client] -= 1

    async def _loads_of(self, loop: asyncio.AbstractEventLoop) -> dict[Client, int]:
        if loop not in self._loads:
            self._forget_closed_loops()
            self._loads[loop] = {}
            self._closers[loop] = self._close_with(loop)
            await anext(self._closers[loop])
        return self._loads[loop]

    async def _close_with(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
        # asyncio has no shutdown hook, but it does close open async generators before it ends.
        try:
            yield
        finally:
            self._closers.pop(loop, None)
            for client in self._loads.pop(loop, {}):
                await client.aclose()

    def _forget_closed_loops(self) -> None:
        for loop in list(self._loads):
            if loop.is_closed():
                self._loads.pop(loop, None)
                self._closers.pop(loop, None)
