"""One run of a resource's function, from opening its value to closing it.

Each runs in a task or a thread of its own. Cancel scopes, context variables and thread-bound
objects must be left where they were entered, and a close that hangs must not hold up the others.
"""

import asyncio
import inspect
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    _AsyncGeneratorContextManager,
    _GeneratorContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from contextvars import copy_context
from typing import Any

from stepwell.errors import ResourceError
from stepwell.runtime.concurrency import django_connections
from stepwell.runtime.resources import reports

logger = logging.getLogger("stepwell")

SECONDS_TO_CLOSE = 5
_SECONDS_TO_GIVE_UP = 1
_SLOW_AFTER = 10
LONGEST_CLOSE = SECONDS_TO_CLOSE + _SECONDS_TO_GIVE_UP


class Opening:
    """Any event loop may wait for an opening, or close it."""

    def __init__(self, name: str, function: Callable[[], object]) -> None:
        self.value: Any = None
        self.is_open = False
        self.failure: ResourceError | None = None
        self.loop: asyncio.AbstractEventLoop | None = None
        """The event loop that the value belongs to, if the function has proved to be async."""
        self.on_break: Callable[[ResourceError], None] = lambda _: None
        """Called on `loop` if the value closes by itself."""
        self._name = name
        self._function = function
        self._manager: object = None  # Kept, or a forked child could collect it, which closes it.
        self._task: asyncio.Task[None] | None = None
        self._has_begun = False
        self._closing = threading.Event()
        self._closing_on_loop = asyncio.Event()
        self._settled, self._ended = _signal(), _signal()

    @property
    def is_opening(self) -> bool:
        return not self._settled.done()

    def start(self) -> None:
        threading.Thread(
            target=copy_context().run,
            args=(self._run_on_thread, asyncio.get_running_loop()),
            name=f"stepwell resource {self._name}",
            daemon=True,
        ).start()

    async def settled(self) -> None:
        """Wait until the value is open, or has failed to open."""
        if not await _within(_SLOW_AFTER, self._settled):
            logger.info('the resource "%s" is still opening after %d s', self._name, _SLOW_AFTER)
            await _within(None, self._settled)

    async def ended(self) -> bool:
        """Wait for a close, and return whether it ended in time."""
        return await _within(SECONDS_TO_CLOSE, self._ended)

    async def close(self) -> None:
        """Close the value, or stop opening it. This logs what goes wrong, and always returns."""
        self._closing.set()
        self._tell_loop(self._stop_task)
        if self.loop is None and not await _within(_SECONDS_TO_GIVE_UP, self._settled):
            return  # A thread cannot be stopped. If it ever opens the value, it closes it at once.
        if not await self.ended():
            logger.error(
                'the resource "%s" did not close in %g s, and is left as it is',
                self._name,
                SECONDS_TO_CLOSE,
            )
            self._tell_loop(self._cancel_task)
            if self.loop is not None:
                await _within(_SECONDS_TO_GIVE_UP, self._ended)

    def _run_on_thread(self, loop: asyncio.AbstractEventLoop) -> None:
        # Only the call shows whether a decorated function is async, and a plain one may block.
        try:
            with ExitStack() as stack:
                made = django_connections.around(self._function)
                if (manager := _async_manager(made)) is not None:
                    self._manager, self.loop = manager, loop
                    loop.call_soon_threadsafe(self._start_task, manager)
                    return
                self._manager = plain = _plain_manager(made)
                self._opened(django_connections.around(lambda: stack.enter_context(plain)))
                self._closing.wait()
                self.is_open = False
        except BaseException as error:
            self._end(error)
        else:
            self._end(None)

    def _start_task(self, manager: AbstractAsyncContextManager[Any]) -> None:
        name = f"stepwell resource {self._name}"
        self._task = asyncio.create_task(self._run_on_loop(manager), name=name)

    async def _run_on_loop(self, manager: AbstractAsyncContextManager[Any]) -> None:
        self._has_begun = True
        try:
            if not self._closing.is_set():
                async with manager as value:
                    self._opened(value)
                    try:
                        await self._closing_on_loop.wait()
                    finally:
                        self.is_open = False
        except GeneratorExit:  # The task is being garbage-collected after its loop has closed.
            raise
        except BaseException as error:  # Includes SystemExit, which would end the event loop.
            self._end(error)
        else:
            self._end(None)

    def _stop_task(self) -> None:
        self._closing_on_loop.set()
        if self.is_opening:
            self._cancel_task()

    def _cancel_task(self) -> None:
        # A task that is cancelled before its first step would never report its end.
        if self._task is not None and self._has_begun:
            self._task.cancel()

    def _tell_loop(self, action: Callable[[], None]) -> None:
        if self.loop is not None:
            with suppress(RuntimeError):  # The loop has closed.
                self.loop.call_soon_threadsafe(action)

    def _opened(self, value: object) -> None:
        self.value, self.is_open = value, True
        self._settled.set_result(None)

    def _end(self, error: BaseException | None) -> None:
        try:
            if self._closing.is_set():
                if error is not None and not isinstance(error, asyncio.CancelledError):
                    failure = reports.failure(self._name, "failed to close", error)
                    logger.error("%s", reports.in_full(failure))
            elif error is not None and self.is_opening:
                self.failure = reports.failure(self._name, "failed to open", error)
            else:  # A task in its task group has failed, or its cancel scope was cancelled.
                error = error or asyncio.CancelledError()
                self.failure = reports.failure(self._name, "closed by itself", error)
                logger.error("%s", reports.in_full(self.failure))
                self.on_break(self.failure)
        finally:
            self.value = self._manager = None
            if self.is_opening:
                self._settled.set_result(None)
            self._ended.set_result(None)


def _async_manager(made: Any) -> AbstractAsyncContextManager[Any] | None:
    if inspect.isasyncgen(made):
        return asynccontextmanager(lambda: made)()
    if inspect.iscoroutine(made):
        return _awaited(made)
    return made if isinstance(made, _AsyncGeneratorContextManager) else None


def _plain_manager(made: Any) -> AbstractContextManager[Any]:
    if inspect.isgenerator(made):
        return contextmanager(lambda: made)()
    # Any other context manager is a value: to enter a lock or a semaphore would be to take it.
    return made if isinstance(made, _GeneratorContextManager) else nullcontext(made)


@asynccontextmanager
async def _awaited(call: Awaitable[Any]) -> AsyncIterator[Any]:
    yield await call


def _signal() -> Future[None]:
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()  # So that a waiter who gives up does not cancel it.
    return future


async def _within(seconds: float | None, signal: Future[None]) -> bool:
    if not signal.done():
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.wrap_future(signal)
    return signal.done()
