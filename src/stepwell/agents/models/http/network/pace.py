"""When a streamed reply is read: at once, or in bunches on a beat that a loop's streams share."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from weakref import WeakValueDictionary

BEAT_SECONDS = 0.1
"""Text is stored for readers no more often than this."""
FEW_STREAMS = 16
"""So few cost little however they are read, so they do not wait for the beat."""
OPENING_EVENTS = 10
"""These never wait. They hold the first text, unless reasoning is streamed before it."""


class Pace:
    """The pace of one connection. As a context, it spans the events of one reply."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._events = 0
        loop = asyncio.get_running_loop()
        self._beat = _beats.setdefault(loop, _Beat(loop))

    @property
    def waits_for_beat(self) -> bool:
        return self._events >= OPENING_EVENTS and len(self._beat.wakers) > FEW_STREAMS

    def note_event(self) -> None:
        self._events += 1
        if self._events == OPENING_EVENTS:
            self._beat.join(self._wake)

    def __enter__(self) -> "Pace":
        return self

    def __exit__(self, *_: object) -> None:
        self._events = 0
        self._beat.wakers.discard(self._wake)


def next_bunch_at(loop: asyncio.AbstractEventLoop) -> float | None:
    """The loop's time of the next beat, or None if its streams are read at once."""
    beat = _beats.get(loop)
    return beat.strikes_at if beat and len(beat.wakers) > FEW_STREAMS else None


class _Beat:
    """Wakes all of its streams together. Its timer runs only while it has some."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.wakers: set[Callable[[], None]] = set()
        self._loop = loop
        self._is_running = False
        self.strikes_at = 0.0

    def join(self, wake: Callable[[], None]) -> None:
        self.wakers.add(wake)
        if not self._is_running:
            self._schedule()

    def _schedule(self) -> None:
        self._is_running, self.strikes_at = True, self._loop.time() + BEAT_SECONDS
        # The timer outlives the call that started it, and must not keep that call's context.
        self._loop.call_later(BEAT_SECONDS, self._strike, context=Context())

    def _strike(self) -> None:
        self._is_running = False
        for wake in self.wakers:
            wake()
        if self.wakers:
            self._schedule()


_beats: WeakValueDictionary[asyncio.AbstractEventLoop, _Beat] = WeakValueDictionary()
