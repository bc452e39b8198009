"""Noticing that the database's clock has jumped, by comparing it with the node's own clocks.

A jump may be the error or its correction. If it was the error, deleting what seems to have expired
would lose data, and moving what seems to lie in the future would run jobs early. So both wait.
"""

import math
import time
from datetime import datetime

from stepwell.queue.storage import clock
from stepwell.runtime.concurrency.service import Service
from stepwell.runtime.connections.pool import Runner

SECONDS_TO_SETTLE = 300.0
# A reading may be late by a statement's deadline, so a smaller difference is not a jump.
_SMALLEST_JUMP = 60.0
_PAUSE = 1.0


class ClockWatch:
    """Each clock is held as its offset from the monotonic clock, which never jumps."""

    def __init__(self) -> None:
        self._trusted_offsets = [time.time() - time.monotonic()]
        self._offset = math.nan
        self._steady_since = self._first_seen = math.inf
        self._latest = -math.inf
        self.stepped_back_at = -math.inf
        """When, by the monotonic clock, a reading was last well before the one that it followed."""

    @property
    def is_trusted(self) -> bool:
        """Whether the clock agrees with the node's, or with a time that it has kept to for long."""
        return any(abs(self._offset - each) < _SMALLEST_JUMP for each in self._trusted_offsets)

    @property
    def is_suspect(self) -> bool:
        """Whether the clock has jumped to a time that is not trusted yet."""
        return self._steady_since > self._first_seen and not self.is_trusted

    def observe(self, reading: datetime) -> None:
        now, seconds = time.monotonic(), reading.timestamp()
        if seconds < self._latest - 1:
            self.stepped_back_at = now
        if not abs(seconds - now - self._offset) < _SMALLEST_JUMP:
            self._steady_since = now
        self._first_seen = min(self._first_seen, now)
        self._latest, self._offset = seconds, seconds - now
        if now - self._steady_since >= SECONDS_TO_SETTLE:
            self._trusted_offsets[1:] = [self._offset]

    async def read(self, runner: Runner) -> datetime:
        self.observe(reading := await runner.run(clock.read()))
        return reading

    def unless_suspect(self, runner: Runner, service: Service) -> Service:
        """Hold back a service that deletes what has expired, while the clock may be wrong."""

        async def held_back() -> float:
            await self.read(runner)
            return _PAUSE if self.is_suspect else await service()

        return held_back
