"""The node's hot path: one round trip commits the outcomes that are ready and claims more jobs.

There is no timer. What ends while one exchange is under way goes in the next.
"""

import asyncio
import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db.connection import is_transient
from stepwell.queue.lifecycle.exchange import Bookmark, Exchanged, Want, WantInTurns, exchange
from stepwell.queue.lifecycle.lanes import NO_PARTITION
from stepwell.queue.storage.prune import WAKEUPS_KEPT
from stepwell.runtime.connections.pool import Line
from stepwell.runtime.dispatch.finish_retrier import Stragglers
from stepwell.runtime.execution.attempt import Attempt
from stepwell.runtime.execution.executor import Executor
from stepwell.runtime.registry import Registry
from stepwell.runtime.settings import NodeSettings

logger = logging.getLogger("stepwell")

_LARGE_OUTCOME = 256 * 2**10
_LARGEST_GROUP = 500
_SMALLEST_HALF = 32


class Exchanger:
    def __init__(
        self,
        node_id: int,
        settings: NodeSettings,
        registry: Registry,
        line: Line,
        executor: Executor,
        stragglers: Stragglers,
        has_lease: Callable[[], bool],
        on_recovery: Callable[[], None],
    ) -> None:
        self._node_id = node_id
        self._settings = settings
        self._registry = registry
        self._line = line
        self._executor = executor
        self._stragglers = stragglers
        self._has_lease = has_lease
        self._on_recovery = on_recovery
        self._queues = list(executor.producers)
        # By name, which is the order that queues are locked in.
        self._producers = [executor.producers[queue] for queue in sorted(self._queues)]
        self._bookmark = Bookmark()
        self._group: list[Attempt] = []
        self._poll_due = True
        self._in_doubt = False
        self.exchanged_at = time.monotonic()
        self.under_way = asyncio.Lock()

    def taker(self, token: int | None = None) -> dict[str, Any]:
        return {
            "node": self._node_id,
            "token": token,
            "workers": self._registry.names,
            "prefixes": self._registry.prefixes,
        }

    async def poll(self) -> float:
        """Bounds every delay, whatever becomes of notifications."""
        self._poll_due = True
        for producer in self._executor.producers.values():
            producer.expect_jobs(suspects=True)
        return self._settings.poll

    async def run(self) -> float:
        """Exchange for as long as nothing fails, and return now and then to show that."""
        for _ in range(1 if self._in_doubt else 1000):
            await self._until_due()
            async with self.under_way:
                await self._exchange()
            if not self._executor.ready:
                # New jobs start first, and the quickest make the next group.
                await asyncio.sleep(0)
        return 0

    async def _until_due(self) -> None:
        while not self._is_due():
            # Nothing rings when a lapsed lease is renewed.
            await self._executor.alarm.wait(None if self._has_lease() else self._settings.tick)

    def _claiming(self) -> bool:
        return not self._executor.draining and self._has_lease()

    def _is_due(self) -> bool:
        if self._executor.ready or self._group or self._poll_due:
            return True
        claiming = self._claiming()
        return any(producer.has_request(claiming) for producer in self._producers)

    async def _exchange(self) -> None:
        self._gather_group()
        room, wants = self._plan_claims()
        self._poll_due = False
        began = time.monotonic()
        statement = exchange(
            taker=self.taker(secrets.randbits(63)),
            queues=self._queues,
            outcomes=[attempt.outcome for attempt in self._group if attempt.outcome],
            room=room,
            slots={queue: self._executor.producers[queue].limit for queue in room},
            wants=wants,
            bookmark=self._bookmark,
            horizon=2 * self._settings.poll,
            notify=self._settings.notify,
        )
        try:
            reply = await self._line.run(statement)
        except Exception as error:
            await self.poll()
            if isinstance(error, DatabaseUnavailable) or not self._group:
                # The group is sent again. If it did commit, its tokens no longer hold.
                self._in_doubt = True
                await self._line.close()  # A standby, after a failover, would fail for ever.
                raise
            if not is_transient(error):
                logger.warning("a group of outcomes was refused, and is tried in parts: %s", error)
            self._stragglers.take(self._group)
            self._group = []
            return
        # A sweep misses nothing only if the wake-ups are read from before it began.
        first = self._bookmark.snapshot is None
        self._absorb(reply, wants)
        if first or self._in_doubt or time.monotonic() - self.exchanged_at > WAKEUPS_KEPT / 2:
            self._in_doubt = False
            self._on_recovery()
        self.exchanged_at = began

    def _gather_group(self) -> None:
        ready, held = self._executor.ready, self._executor.held
        # Half at a time, so that workers run here while the database commits the other half.
        size = min(max((len(held) + 1) // 2, _SMALLEST_HALF), _LARGEST_GROUP)
        while ready and len(self._group) < size:
            attempt = ready.popleft()
            attempt.let_go()
            assert attempt.outcome is not None
            superseded = held.get(attempt.claim.id) is not attempt
            if superseded or attempt.outcome.size > _LARGE_OUTCOME:
                self._stragglers.take([attempt])
            else:
                self._group.append(attempt)

    def _plan_claims(self) -> tuple[dict[str, int], list[Want | WantInTurns]]:
        claiming, may_take_suspect = self._claiming(), self._executor.suspect is None
        room = {each.queue: each.room for each in self._producers if claiming and each.room}
        return room, [
            each.want(claiming, may_take_suspect, self._running_in)
            for each in self._producers
            if each.has_request(claiming)
        ]

    def _running_in(self, queue: str) -> Counter[str]:
        claims = (attempt.claim for attempt in self._executor.in_slots)
        return Counter(claim.partition or NO_PARTITION for claim in claims if claim.queue == queue)

    def _absorb(self, reply: Exchanged, wants: list[Want | WantInTurns]) -> None:
        self._bookmark = reply.bookmark
        group, self._group = self._group, []
        for attempt in group:
            attempt.settle(reply.finished)
        producers = self._executor.producers
        for producer in self._producers:
            producer.learn(reply)
        for want in wants:
            # Paused, newly limited, or its slots went to others.
            if isinstance(want, Want) and want.queue not in reply.scans:
                producers[want.queue].expect_jobs()
        self._executor.start(reply.claims)
        # Freeing the attempts can wait until the database has its next group.
        asyncio.get_running_loop().call_soon(group.clear)
