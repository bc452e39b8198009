"""Ways to wait that suspend a coroutine on an event loop, but block under `block_on`.

A client call waits in no other way, so one coroutine serves both its async and its blocking form.
The blocking functions of the standard library are looked up at each use, because gevent may replace
them at any time.
"""

import asyncio
import math
import select
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from psycopg.waiting import Ready, Wait

T = TypeVar("T")

_LONGEST_SYSTEM_WAIT = 3600


@dataclass(slots=True)
class BlockingCall:
    thread: int | None
    until: float = math.inf
    """The monotonic time at which the call's waits raise TimeoutError."""

    def seconds_left(self) -> float:
        if (left := self.until - time.monotonic()) <= 0:
            raise TimeoutError
        return min(left, _LONGEST_SYSTEM_WAIT)


_call: ContextVar[BlockingCall | None] = ContextVar("blocking call", default=None)


def block_on(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a client call to its end on this thread, with no event loop."""
    call = BlockingCall(threading.get_ident())
    token = _call.set(call)
    try:
        coroutine.send(None)
    except StopIteration as end:
        return cast("T", end.value)
    finally:
        call.thread = None
        _call.reset(token)
    coroutine.close()
    raise RuntimeError(f"{coroutine!r} needs an event loop, so it has no blocking form")


def blocking_call() -> BlockingCall | None:
    """Return the call that `block_on` is running here, if any."""
    # A task or a callback that is scheduled during a call inherits the variable.
    call = _call.get()
    return call if call is not None and call.thread == threading.get_ident() else None


@asynccontextmanager
async def timeout(seconds: float | None) -> AsyncIterator[None]:
    if (call := blocking_call()) is None:
        async with asyncio.timeout(seconds):
            yield
        return
    before = call.until
    if seconds is not None:
        call.until = min(before, time.monotonic() + seconds)
    try:
        call.seconds_left()
        yield
    finally:
        call.until = before


async def sleep(seconds: float) -> None:
    if (call := blocking_call()) is None:
        await asyncio.sleep(seconds)
    else:
        time.sleep(min(seconds, call.seconds_left()))


class Bell:
    """Ends one caller's wait, from any thread. A ring before the wait ends it at once.

    Rings can merge, so the caller must check what it waits for after each wait.
    """

    def __init__(self) -> None:
        self._rung = False
        self._wake: Callable[[], None] | None = None

    def ring(self) -> None:
        self._rung = True
        if (wake := self._wake) is not None:
            wake()

    async def wait(self, seconds: float = _LONGEST_SYSTEM_WAIT) -> None:
        try:
            if (call := blocking_call()) is None:
                await self._suspend(seconds)
            else:
                self._block(call, seconds)
        finally:
            self._wake, self._rung = None, False

    def _block(self, call: BlockingCall, seconds: float) -> None:
        event = threading.Event()
        self._wake = event.set
        if not self._rung:
            event.wait(min(seconds, call.seconds_left()))
        call.seconds_left()

    async def _suspend(self, seconds: float) -> None:
        loop, thread = asyncio.get_running_loop(), threading.get_ident()
        over: asyncio.Future[None] = loop.create_future()

        def end() -> None:
            if not over.done():
                over.set_result(None)

        def wake() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                if threading.get_ident() == thread:
                    end()
                else:
                    loop.call_soon_threadsafe(end)

        self._wake = wake
        if not self._rung:
            timer = loop.call_later(seconds, end)
            try:
                await over
            finally:
                timer.cancel()


def poll(socket: int, wanted: int, seconds: float) -> Ready:
    """Block until a socket is ready for what is `wanted`, or for `seconds`. An error is input."""
    reading, writing = bool(wanted & Wait.R), bool(wanted & Wait.W)
    if not hasattr(select, "poll"):  # eventlet removes it.
        readable, writable, _ = select.select([socket] * reading, [socket] * writing, [], seconds)
        return Ready(Ready.R * bool(readable) | Ready.W * bool(writable))
    poller = select.poll()
    poller.register(socket, select.POLLIN * reading | select.POLLOUT * writing)
    events = sum(events for _, events in poller.poll(math.ceil(1000 * seconds)))
    return Ready(Ready.R * bool(events & ~select.POLLOUT) | Ready.W * bool(events & select.POLLOUT))


def block_until_ready(socket: int, wanted: int, until: float) -> Ready:
    """Raises TimeoutError if the socket is not ready by the monotonic time `until`."""
    while True:
        left = min(max(until - time.monotonic(), 0), _LONGEST_SYSTEM_WAIT)
        if ready := poll(socket, wanted, left):
            return ready
        if not left:
            raise TimeoutError
