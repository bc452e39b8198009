"""A cache for a query that may be slow. All viewers share it, and a page waits only briefly."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")

logger = logging.getLogger("stepwell")

_PATIENCE = 0.08
_SPACING = 20
"""The pause after a query, as a multiple of its duration, so that it runs about 5% of the time.

A query runs only while someone is viewing a page.
"""
_STALE = 60


class Recent(Generic[T]):
    def __init__(
        self, read: Callable[[], Awaitable[T]], least_age: float = 0, patience: float = 1
    ) -> None:
        """`patience` is the share of the usual time that a page waits for a new value."""
        self._read = read
        self._patience = patience
        self._least_age = least_age
        self._value: T | None = None
        self._due = 0.0
        self._began = 0.0
        self._read_at = 0.0
        self.has_failed = False
        """Whether the last query that ended gave no value."""
        self._task: asyncio.Task[T] | None = None

    @property
    def age(self) -> float:
        """Seconds since the query that gave the present value began, or 0 if there is no value."""
        return 0 if self._value is None else time.monotonic() - self._read_at

    async def get(self) -> T | None:
        """Returns a recent value, or None if there is none yet. A page asks again on refresh."""
        if time.monotonic() >= self._due:
            reading = self._reading()
            until = self._began + self._patience * _PATIENCE
            await asyncio.wait([reading], timeout=until - time.monotonic())
        return self._value

    async def wait(self) -> T:
        """Returns a recent value, however long the query takes."""
        if self._value is None or time.monotonic() >= self._due:
            return await asyncio.shield(self._reading())
        return self._value

    def _reading(self) -> asyncio.Task[T]:
        """Returns the refresh that is in progress, or else starts one."""
        if self._task is None or self._task.done():
            self._began = time.monotonic()
            if self._began > self._due + _STALE:
                self._value = None
            self._task = asyncio.create_task(self._refresh())
            self._task.add_done_callback(_log_failure)
        return self._task

    async def _refresh(self) -> T:
        value, least_age = None, 0.0
        try:
            value, least_age = await self._read(), self._least_age
            return value
        finally:
            ended = time.monotonic()
            self._value, self._read_at, self.has_failed = value, self._began, value is None
            self._due = ended + max(least_age, min(_SPACING * (ended - self._began), _STALE))


def _log_failure(task: asyncio.Task[T]) -> None:
    if not task.cancelled() and (error := task.exception()):
        logger.warning("the dashboard could not take a reading: %s", error)
