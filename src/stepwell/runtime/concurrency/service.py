"""The loop that calls a service again and again, and backs off after an error."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_random_exponential

from stepwell.queue.db.connection import is_transient

logger = logging.getLogger("stepwell")

Service = Callable[[], Awaitable[float]]
"""A function that does a service's work once, and returns the seconds until its next call."""


class Waker:
    """Ends a service's pause early. A wake while the service is working skips its next pause."""

    def __init__(self) -> None:
        self._woken = asyncio.Event()

    def wake(self) -> None:
        self._woken.set()

    async def wait(self, seconds: float | None = None) -> None:
        if seconds is None:
            await self._woken.wait()
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._woken.wait()
        self._woken.clear()


async def supervise(
    name: str, service: Service, waker: Waker | None = None, longest_backoff: float = 1
) -> NoReturn:
    """Call `service` until cancelled."""
    waker = waker or Waker()

    def report(state: RetryCallState) -> None:
        assert state.outcome is not None
        # Log only failures 1, 2, 4, 8 and so on, so that an outage does not flood the log.
        if (error := state.outcome.exception()) and state.attempt_number.bit_count() == 1:
            if is_transient(error):
                logger.warning("%s will try again: %s", name, error)
            else:
                logger.error("%s failed and will try again", name, exc_info=error)

    task = asyncio.current_task()
    while True:
        async for attempt in AsyncRetrying(
            retry=retry_if_exception_type(Exception),
            wait=wait_random_exponential(0.05, max=longest_backoff),
            before_sleep=report,
        ):
            # A library may have turned the cancellation into an error of its own.
            if task is not None and task.cancelling():
                raise asyncio.CancelledError
            with attempt:
                pause = await service()
        if pause > 0:
            await waker.wait(pause)
