"""Waiting for rows to reach a state, with one query for all the waiters."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping
from contextlib import suppress
from types import TracebackType
from typing import Any, Generic, Protocol, TypeVar

from stepwell.queue.db import waiting
from stepwell.queue.db.connection import is_transient
from stepwell.queue.db.statement import Statement
from stepwell.queue.db.waiting import Bell
from stepwell.runtime.connections.pool import Runner

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
PollQuery = Callable[[list[K]], Statement[Mapping[K, V]]]
"""Builds the statement that gives a value for each key whose wait is over."""
Poll = Callable[[Collection[K], list[K]], Awaitable[Mapping[K, V]]]
"""Gives those values, from the keys that wait and those that have come since its last call."""

_SHORTEST_PAUSE = 0.01
LONGEST_PAUSE = 0.25


class Feed(Protocol[K, V]):
    """A poll that remembers what it has seen, and that notifications on its channel can prompt."""

    channel: Statement[str]

    def hear(self, payload: str) -> bool:
        """Returns whether the notification calls for a poll."""

    def expects_hint(self, key: K) -> bool:
        """Whether a notification should come with the key's next value."""

    async def poll(self, waiting: Collection[K], arrived: list[K]) -> dict[K, V]: ...


def asking_for_all(runner: Runner, query: PollQuery[K, V]) -> Poll[K, V]:
    return lambda keys, _: runner.run(query(list(keys)))


class _Waiter(Generic[V]):
    def __init__(self) -> None:
        self.bell = Bell()
        self.ending: tuple[V] | Exception | None = None
        self.traceback: TracebackType | None = None
        """The error's own. Waiters share the error, and each would add its frames to the last's."""


class Watcher(Generic[K, V]):
    """Polls for all waiters, more often while a wait is new.

    Sending a NOTIFY whenever a job ends would slow every commit. A watcher serves either one event
    loop, where a task polls, or blocking calls, of which the first in line polls for all.
    """

    def __init__(self, poll: Poll[K, V], longest_pause: float = LONGEST_PAUSE) -> None:
        self._find = poll
        self._longest_pause = longest_pause
        self._lock = threading.RLock()
        self._waiting: dict[K, list[_Waiter[V]]] = {}
        self._arrived: list[K] = []
        self._newest = 0.0
        self._bell = Bell()
        self._task: asyncio.Task[None] | None = None
        self._querying = False

    async def wait(self, key: K, *, expects_hint: bool = False) -> V:
        """A wait that `expects_hint` does not make the watcher poll sooner or more often."""
        waiter: _Waiter[V] = _Waiter()
        blocking = waiting.blocking_call() is not None
        try:
            with self._lock:
                self._waiting.setdefault(key, []).append(waiter)
                self._arrived.append(key)
            if not expects_hint:
                self.wake()
            if not blocking and (self._task is None or self._task.done()):
                polling = self._poll_while(self.has_waiters, at_once=not expects_hint)
                self._task = asyncio.create_task(polling)
            while waiter.ending is None:
                if blocking and self._first() is waiter:
                    await self._poll_while(lambda: waiter.ending is None)
                else:
                    await waiter.bell.wait()
        finally:
            self._leave(key, waiter)
            if blocking and (following := self._first()):
                following.bell.ring()
        if isinstance(waiter.ending, Exception):
            raise waiter.ending.with_traceback(waiter.traceback)
        return waiter.ending[0]

    def has_waiters(self) -> bool:
        return bool(self._waiting)

    def wake(self) -> None:
        """Poll now, and often for a while."""
        self._newest = time.monotonic()
        self._bell.ring()

    def poll_soon(self) -> None:
        self._bell.ring()

    def wake_key(self, key: Any) -> None:
        if key in self._waiting:
            self._bell.ring()

    async def close(self, error: Exception) -> None:
        self._release(dict.fromkeys(self._waiting, error))
        self._bell.ring()
        if (task := self._task) is not None:
            await asyncio.wait([task], timeout=1)
            task.cancel()

    async def _poll_while(self, wanted: Callable[[], bool], *, at_once: bool = True) -> None:
        if not at_once:
            await self._pause()
        while wanted():
            began = time.monotonic()
            await self._poll()
            if wanted():
                # However often the watcher is woken, it leaves most of the time to other work.
                await waiting.sleep(min(2 * (time.monotonic() - began), LONGEST_PAUSE))
                await self._pause()

    async def _pause(self) -> None:
        seconds = max((time.monotonic() - self._newest) / 2, _SHORTEST_PAUSE)
        await self._bell.wait(min(seconds, self._longest_pause))

    async def _poll(self) -> None:
        with self._lock:
            arrived, self._arrived = self._arrived, []
        self._querying = True
        try:
            found = await self._find(self._waiting, arrived)
        except Exception as error:
            if is_transient(error):
                return
            if waiting.blocking_call():
                raise  # It may be this caller's alone, as a timeout is. The next in line polls.
            self._release(dict.fromkeys(self._waiting, error))
        else:
            self._release({key: (value,) for key, value in found.items()})
        finally:
            self._querying = False

    def _release(self, endings: Mapping[K, tuple[V] | Exception]) -> None:
        with self._lock:
            for key, ending in endings.items():
                for waiter in self._waiting.pop(key, ()):
                    waiter.traceback = getattr(ending, "__traceback__", None)
                    waiter.ending = ending
                    waiter.bell.ring()

    def _first(self) -> _Waiter[V] | None:
        with self._lock:
            return next((waiters[0] for waiters in self._waiting.values()), None)

    def _leave(self, key: K, waiter: _Waiter[V]) -> None:
        with self._lock:
            if waiter in (waiters := self._waiting.get(key, [])):
                waiters.remove(waiter)
                if not waiters:
                    del self._waiting[key]
        # The task does not outlive the last wait, since its event loop may be about to stop.
        if self._task is not None and not self._waiting and not self._querying:
            with suppress(RuntimeError):  # The loop has closed.
                self._task.cancel()
            self._task = None
