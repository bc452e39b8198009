"""Keeping statements that move large values from taking all of a pool's connections."""

import asyncio
import heapq
import itertools
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

_LARGE = 32 * 2**10
_SECONDS_PER_BYTE = 1 / 2**20
_AT_ONCE = nullcontext()


class LargeStatements:
    """Lets large statements use half of a pool's connections, while small ones never wait here.

    A statement is ranked as if it had come a second later for each MiB that it moves. So smaller
    statements overtake larger ones, but not for ever.
    """

    def __init__(self, pool_size: int) -> None:
        self._free = max(pool_size // 2, 1)
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()

    def admit(self, size: int) -> AbstractAsyncContextManager[None]:
        return _AT_ONCE if size < _LARGE else self._in_order(size)

    @asynccontextmanager
    async def _in_order(self, size: int) -> AsyncIterator[None]:
        admitted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        rank = time.monotonic() + size * _SECONDS_PER_BYTE
        heapq.heappush(self._waiting, (rank, next(self._arrivals), admitted))
        self._admit_next()
        try:
            await admitted
            yield
        finally:
            admitted.cancel()  # This has no effect on a statement that was admitted.
            if not admitted.cancelled():
                self._free += 1
                self._admit_next()

    def _admit_next(self) -> None:
        while self._free and self._waiting:
            admitted = heapq.heappop(self._waiting)[2]
            if not admitted.cancelled():
                self._free -= 1
                admitted.set_result(None)
