"""Waiting for rows to reach a state, with one query for all the waiters."""

import asyncio
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, TypeVar

from stepwell.queue.db.connection import is_transient
from stepwell.queue.db.statement import Statement
from stepwell.runtime.concurrency.service import Waker
from stepwell.runtime.connections.pool import Runner

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
PollQuery = Callable[[list[K]], Statement[Mapping[K, V]]]
"""Builds the statement that gives a value for each key whose wait is over."""

_SHORTEST_PAUSE = 0.01
_LONGEST_PAUSE = 0.25


class Watcher(Generic[K, V]):
    """Polls for all waiters, more often while a wait is new.

    Sending a NOTIFY whenever a job ends would slow every commit.
    """

    def __init__(self, runner: Runner, query: PollQuery[K, V]) -> None:
        self._runner = runner
        self._query = query
        self._waiting: dict[K, set[asyncio.Future[V]]] = {}
        self._newest = 0.0
        self._waker = Waker()
        self._task: asyncio.Task[None] | None = None

    async def wait(self, key: K) -> V:
        future: asyncio.Future[V] = asyncio.get_running_loop().create_future()
        futures = self._waiting.setdefault(key, set())
        futures.add(future)
        self.wake()
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._poll())
        try:
            return await future
        finally:
            futures.discard(future)
            if not futures and self._waiting.get(key) is futures:
                del self._waiting[key]

    def wake(self) -> None:
        """Poll now, and often for a while."""
        self._newest = time.monotonic()
        self._waker.wake()

    def wake_key(self, key: Any) -> None:
        if key in self._waiting:
            self._waker.wake()

    def close(self, error: Exception) -> None:
        for key in list(self._waiting):
            for future in self._release(key):
                future.set_exception(error)
        self._waker.wake()

    async def _poll(self) -> None:
        while self._waiting:
            began = time.monotonic()
            try:
                found = await self._runner.run(self._query(list(self._waiting)))
            except Exception as error:
                if not is_transient(error):
                    return self.close(error)
                found = {}
            for key, value in found.items():
                for future in self._release(key):
                    future.set_result(value)
            if self._waiting:
                now = time.monotonic()
                # However often the watcher is woken, it leaves most of the time to other work.
                await asyncio.sleep(min(2 * (now - began), _LONGEST_PAUSE))
                pause = min(max((now - self._newest) / 2, _SHORTEST_PAUSE), _LONGEST_PAUSE)
                await self._waker.wait(pause)
        return None

    def _release(self, key: K) -> list[asyncio.Future[V]]:
        return [future for future in self._waiting.pop(key, ()) if not future.done()]
