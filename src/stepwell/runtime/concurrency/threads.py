"""Threads for plain workers.

`ThreadPoolExecutor` joins its threads at exit, so one stuck worker would keep a node from stopping.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeAlias, TypeVar

from stepwell.runtime.concurrency import forks

T = TypeVar("T")
Ending: TypeAlias = tuple[T] | BaseException
"""A call's value or its error. A future refuses some exceptions, such as StopIteration."""

_IDLE_SECONDS = 60


class WorkerThread(threading.Thread):
    """Makes the calls that are put in its inbox. While it is held, no other job is given it."""

    def __init__(self) -> None:
        super().__init__(name="stepwell worker", daemon=True)
        self.inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._holds = 0

    def run(self) -> None:
        while True:
            try:
                self.inbox.get(timeout=_IDLE_SECONDS)()
            except Empty:
                with suppress(ValueError):  # It is held, or a caller has just taken it.
                    _idle.remove(self)
                    return
            else:
                if not self._holds:
                    _idle.append(self)

    def hold(self) -> None:
        """Call this on the thread itself, during a call."""
        self._holds += 1

    def release(self) -> None:
        """End a hold, after the calls that are already in the inbox."""
        self.inbox.put(self._release)

    def serve_until(self, future: Future[T]) -> T:
        """Wait on this thread, which is held, for work that may need to make calls on it."""

        def stop() -> None: ...

        future.add_done_callback(lambda _: self.inbox.put(stop))
        while (call := self.inbox.get()) is not stop:
            call()
        return future.result()

    def _release(self) -> None:
        self._holds -= 1


_idle: list[WorkerThread] = []
os.register_at_fork(after_in_child=_idle.clear)


def current() -> WorkerThread | None:
    thread = threading.current_thread()
    return thread if isinstance(thread, WorkerThread) else None


def start(function: Callable[[], T], held: WorkerThread | None = None) -> asyncio.Future[Ending[T]]:
    """Begin a call of `function` on the thread `held`, or else on any thread that is free."""
    loop = asyncio.get_running_loop()
    done: asyncio.Future[Ending[T]] = loop.create_future()
    context = contextvars.copy_context()

    def work() -> None:
        ending: Ending[T]
        depth = forks.depth
        try:
            ending = (context.run(function),)
        except BaseException as error:
            ending = error
        if forks.depth != depth:
            forks.end_child(ending if isinstance(ending, BaseException) else None)
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(done.set_result, ending)

    try:
        (held or _idle.pop()).inbox.put(work)
    except IndexError:
        thread = WorkerThread()
        thread.inbox.put(work)
        thread.start()
    return done


async def in_thread(function: Callable[[], T]) -> T:
    """Call `function` on another thread.

    A thread cannot be cancelled, so a cancellation takes effect only when the call has ended.
    """
    done = start(function)
    try:
        ending = await asyncio.shield(done)
    except asyncio.CancelledError:
        await asyncio.shield(done)  # A second cancellation gives up on the thread.
        raise
    if isinstance(ending, BaseException):
        raise ending
    return ending[0]
