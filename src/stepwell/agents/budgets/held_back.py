"""A model call that has to wait for a rate or a budget, and was not sent."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from stepwell.agents.errors import OverBudget, WaitForCap
from stepwell.agents.models import ModelError
from stepwell.agents.models.sending import HELD_BACK, current_wait, is_put_off, sleep_out, using

Stop = Callable[[WaitForCap], Awaitable[None]]

_RETRIES_PER_SECOND = 50


class HeldBack(ModelError):
    """The call must wait. This is a ModelError so that a Fallback goes on to its next model."""

    def __init__(self, why: str, seconds: float, waits_for: str = "rate") -> None:
        # Jitter, so that calls which wait for the same moment do not all retry at once.
        pause = seconds + random.uniform(0, 0.05 + seconds / 10)
        super().__init__(why, retryable=True, retry_after=pause, code=HELD_BACK, sent=False)
        self._waits_for = waits_for


class Timetable:
    """Spreads out the retries of a node's snoozed calls, so that few fall in any one second."""

    def __init__(self) -> None:
        self._retries: dict[int, int] = {}

    def book(self, pause: float) -> float:
        """Book a retry, and return `pause` lengthened to the first second that has room."""
        now = time.monotonic()
        second = wanted = int(now + pause)
        while self._retries.get(second, 0) >= _RETRIES_PER_SECOND:
            second += 1
        if second not in self._retries:
            self._retries = {at: count for at, count in self._retries.items() if at + 1 > now}
        self._retries[second] = self._retries.get(second, 0) + 1
        return pause + (second - wanted)


def pause_for(error: ModelError) -> float | None:
    """Return how long to wait if the call was held back, and otherwise None.

    It tests the error's code and not its class, because a Fallback's own error keeps the code.
    """
    return error.retry_after if error.code == HELD_BACK else None


def is_stopped_here(error: BaseException) -> bool:
    """Whether a call has failed for one of our own limits, and not for its model."""
    is_held = isinstance(error, ModelError) and error.code == HELD_BACK
    return is_held or isinstance(error, OverBudget | WaitForCap)


@asynccontextmanager
async def stopping_when_held(has_done_nothing: Callable[[], bool]) -> AsyncIterator[Stop]:
    """Keep the waits of the calls inside a user's class from that class.

    The class might take the error for a failure, and retry or swallow it. So a call that is held
    back sleeps. If nothing would be repeated, the class is cancelled and the block raises instead.
    A wait for a cap is too long to sleep out, so this yields a function that cancels in any case.
    """
    loop, is_open = asyncio.get_running_loop(), True
    held: Exception | None = None

    def cancel_for(error: Exception) -> None:
        nonlocal held
        if is_open and not held and asyncio.get_running_loop() is loop:
            held = error
            timer.reschedule(0)

    async def wait(error: ModelError) -> None:
        if has_done_nothing():
            cancel_for(error)
        await sleep_out(error)

    async def stop(error: WaitForCap) -> None:
        cancel_for(error)
        if held:
            await asyncio.sleep(1)  # The cancel comes first, unless the class shields the call.

    try:
        async with asyncio.timeout(None) as timer:
            with using(current_wait, wait), using(is_put_off, lambda: held is not None):
                yield stop
    except TimeoutError:
        if held is None:
            raise
        raise held from None
    finally:
        is_open = False
