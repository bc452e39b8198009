"""Keeping the encoding of large values from holding up a node's event loop."""

import asyncio
import time
import weakref
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from itertools import islice
from typing import Any

from stepwell.runtime.connections.large_statements import LargeStatements

_LARGE = 2**18
_SECONDS_WITHOUT_PAUSE = 0.01
_SAMPLED_DEPTH = 4
_SAMPLED_PARTS = 8


class _EncodingPace:
    """Gives at most half of an event loop's time to encoding large values."""

    def __init__(self) -> None:
        self._order = LargeStatements(pool_size=1)
        self._spent = 0.0
        self._not_before = 0.0

    @asynccontextmanager
    async def admit(self, size: int) -> AsyncIterator[None]:
        async with self._order.admit(size):
            if (pause := self._not_before - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            began = time.monotonic()
            try:
                yield
            finally:
                self._spent += (now := time.monotonic()) - began
                if self._spent > _SECONDS_WITHOUT_PAUSE:
                    self._not_before, self._spent = now + self._spent, 0.0


_paces = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _EncodingPace]()


def time_to_encode(value: object) -> AbstractAsyncContextManager[None] | None:
    """Wait until the event loop can spare the time to encode `value`. Do not await in the block.

    Without this, jobs that return large values at the same moment would hold the loop in a row.
    Returns None for a small value, which need not wait.
    """
    if value is None or (size := _rough_size(value, _SAMPLED_DEPTH)) < _LARGE:
        return None
    return _paces.setdefault(asyncio.get_running_loop(), _EncodingPace()).admit(size)


def _rough_size(value: Any, depth: int) -> int:
    """Guess the size of a value's JSON from a few of its parts."""
    if isinstance(value, str | bytes):
        return len(value)
    if value is None or isinstance(value, int | float) or depth == 0:
        return 8
    if isinstance(value, list | tuple):
        return (
            len(value) * sum(_rough_size(end, depth - 1) for end in (*value[:1], *value[-1:])) // 2
        )
    named = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    sample = [8 + _rough_size(part, depth - 1) for part in islice(named.values(), _SAMPLED_PARTS)]
    return sum(sample) * len(named) // max(len(sample), 1)
