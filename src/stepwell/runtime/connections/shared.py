"""What the client calls of one process share."""

import asyncio
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db import waiting
from stepwell.runtime.connections.batcher import Batcher, BatchQuery, Key, Result
from stepwell.runtime.connections.hints import Hints
from stepwell.runtime.connections.pool import Pool, Runner
from stepwell.runtime.connections.watcher import K, PollQuery, V, Watcher, asking_for_all

Loop = asyncio.AbstractEventLoop
T = TypeVar("T")


class Callers:
    """The watchers, listeners, batchers and writers of one event loop, or of all blocking calls."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.watchers: dict[object, Watcher[Any, Any]] = {}
        self.hints: dict[object, Hints] = {}
        self._batchers: dict[object, Batcher[Any, Any]] = {}
        self._writers: dict[object, object] = {}
        self.opens = 0

    def watcher(self, query: PollQuery[K, V]) -> Watcher[K, V]:
        if query not in self.watchers:  # Blocking calls may race here.
            self.watchers.setdefault(query, Watcher(asking_for_all(self._pool, query)))
        return self.watchers[query]

    def batcher(self, batch: BatchQuery[Key, Result]) -> Batcher[Key, Result]:
        if batch not in self._batchers:
            self._batchers[batch] = Batcher(self._pool, batch)
        return self._batchers[batch]

    def writer(self, kind: Callable[[Runner], T]) -> T:
        if kind not in self._writers:
            self._writers[kind] = kind(self._pool)
        return cast("T", self._writers[kind])

    async def close(self) -> None:
        error = DatabaseUnavailable("the app was closed during this wait")
        for watcher in list(self.watchers.values()):
            await watcher.close(error)
        for hints in list(self.hints.values()):
            await hints.close()


class Shared:
    """One pool for every thread and event loop, so a loop that ends leaves no connection behind."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.blocking = Callers(pool)
        self.opened: dict[Loop, Callers] = {}
        """The event loops that the app is open on."""
        self._others: dict[Loop, Callers] = {}
        self._process = os.getpid()

    def on_this_loop(self) -> Callers:
        loop = asyncio.get_running_loop()
        if callers := self.opened.get(loop) or self._others.get(loop):
            return callers
        self._forget_stopped_loops()
        return self._others.setdefault(loop, Callers(self.pool))

    def here(self) -> Callers:
        return self.blocking if waiting.blocking_call() else self.on_this_loop()

    def watchers_here(self, query: object) -> list[Watcher[Any, Any]]:
        found: list[Callers | None] = [self.blocking]
        if not waiting.blocking_call():
            loop = asyncio.get_running_loop()
            found += self.opened.get(loop), self._others.get(loop)
        return [each.watchers[query] for each in found if each and query in each.watchers]

    def open(self) -> None:
        self.opened.setdefault(asyncio.get_running_loop(), Callers(self.pool)).opens += 1

    async def close(self) -> None:
        loop = asyncio.get_running_loop()
        self.opened[loop].opens -= 1
        if self.opened[loop].opens == 0:
            try:
                await self.opened.pop(loop).close()
            finally:
                if not self.opened:
                    self.disconnect()

    def disconnect(self) -> None:
        """Close the connections that are not in use. Those of a parent process are left alone."""
        if self._process == os.getpid():
            self._forget_stopped_loops()
            self.pool.empty()

    def _forget_stopped_loops(self) -> None:
        for loop in list(self._others):
            callers = None if loop.is_running() else self._others.pop(loop, None)
            if callers is not None and loop.is_closed():
                for hints in callers.hints.values():
                    hints.disconnect()
