"""Threads for plain workers.

`ThreadPoolExecutor` joins its threads at exit, so one stuck worker would keep a node from stopping.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

from stepwell.runtime.concurrency import forks

T = TypeVar("T")

_IDLE_SECONDS = 60

_idle: list[SimpleQueue[Callable[[], None]]] = []
os.register_at_fork(after_in_child=_idle.clear)


async def in_thread(function: Callable[[], T]) -> T:
    """Call `function` on another thread.

    A thread cannot be cancelled, so a cancellation takes effect only when the call has ended.
    """
    loop = asyncio.get_running_loop()
    # A future refuses some exceptions, such as StopIteration, so an error is set as its result too.
    done: asyncio.Future[tuple[T] | BaseException] = loop.create_future()
    context = contextvars.copy_context()

    def work() -> None:
        ending: tuple[T] | BaseException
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
        _idle.pop().put(work)
    except IndexError:
        inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        inbox.put(work)
        threading.Thread(target=_serve, args=(inbox,), name="stepwell worker", daemon=True).start()

    try:
        ending = await asyncio.shield(done)
    except asyncio.CancelledError:
        await asyncio.shield(done)  # A second cancellation gives up on the thread.
        raise
    if isinstance(ending, BaseException):
        raise ending
    return ending[0]


def _serve(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS)()
        except Empty:
            with suppress(ValueError):  # A caller has just taken this inbox, and will fill it.
                _idle.remove(inbox)
                return
        else:
            _idle.append(inbox)
