"""Noticing that a queue's slots are all held by the same jobs, while other jobs wait for one."""

import logging
import time

from stepwell.queue.storage import backlog
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.dispatch.producers import Producers
from stepwell.runtime.execution.executor import Executor

logger = logging.getLogger("stepwell")

SECONDS_OF_STALL = 30.0
_SECONDS_BETWEEN_LOGS = 600


class StallWatcher:
    def __init__(self, pool: Runner, producers: Producers, executor: Executor) -> None:
        self._pool = pool
        self._producers = producers
        self._executor = executor
        self._full: dict[str, tuple[set[tuple[int, int]], float]] = {}
        """For each queue with no free slot, the claims in its slots, and since when."""
        self._logged_at: dict[str, float] = {}
        self.stalls: list[str] = []

    async def watch(self) -> float:
        self._note_full_queues()
        stalls = []
        for queue, (claims, since) in self._full.items():
            seconds = time.monotonic() - since
            if seconds >= SECONDS_OF_STALL and await self._pool.run(
                backlog.has_overdue(queue, SECONDS_OF_STALL)
            ):
                stalls.append(
                    f'queue "{queue}" has jobs waiting, but none of the {len(claims)} in its slots '
                    f"has ended in {seconds:.0f} s, job {min(claims)[0]} included"
                )
                self._log(queue, stalls[-1])
        self.stalls = stalls
        return SECONDS_OF_STALL / 10

    def _note_full_queues(self) -> None:
        held: dict[str, set[tuple[int, int]]] = {}
        for attempt in self._executor.in_slots:
            held.setdefault(attempt.claim.queue, set()).add((attempt.claim.id, attempt.claim.token))
        before, self._full = self._full, {}
        for queue, claims in held.items():
            producer = self._producers[queue]
            if len(claims) >= producer.limit and not producer.paused:
                unchanged = queue in before and before[queue][0] == claims
                self._full[queue] = before[queue] if unchanged else (claims, time.monotonic())

    def _log(self, queue: str, stall: str) -> None:
        now = time.monotonic()
        if queue not in self._logged_at or now - self._logged_at[queue] > _SECONDS_BETWEEN_LOGS:
            self._logged_at[queue] = now
            logger.warning("%s", stall)
