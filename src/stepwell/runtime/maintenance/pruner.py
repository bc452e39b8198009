"""Removing what has expired: history, workflows, joins, unique keys, signals and wake-ups."""

import time
from collections import deque
from contextlib import suppress
from datetime import datetime

from psycopg.errors import LockNotAvailable

from stepwell.queue.storage import prune
from stepwell.runtime.connections.pool import Runner
from stepwell.telemetry import jobs as telemetry

_BATCH = 5000
_PAUSE = 5.0
_PAUSE_WITH_WORK_LEFT = 0.25


class Pruner:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._snapshots: deque[tuple[float, str]] = deque()
        self._wakeups_pruned_to: str | None = None
        self._partitions_due = 0.0
        self._reached: datetime | None = None
        self._reached_id: int | None = None

    async def prune(self) -> float:
        """Prune one batch of each kind, and return the pause before the next pass."""
        began = time.time_ns()
        rows, reached = await self._runner.run(prune.default_partition(_BATCH, self._reached))
        self._reached = reached if rows == _BATCH else None
        published, self._reached_id = await self._runner.run(
            prune.published_partition(_BATCH, self._reached_id)
        )
        attached = dropped = None
        # Trying for the partition lock briefly blocks finishing jobs, so it is tried only now and
        # then while full batches follow each other.
        if rows < _BATCH or time.monotonic() >= self._partitions_due:
            self._partitions_due = time.monotonic() + _PAUSE
            with suppress(LockNotAvailable):  # History is being read. A later pass tries again.
                dropped = await self._runner.run(prune.drop_partition())
                attached = await self._runner.run(prune.attach_partition())
                await self._runner.run(prune.key_history())
        keys = await self._runner.run(prune.unique_keys(_BATCH))
        signals = await self._runner.run(prune.signals(_BATCH))
        members = await self._runner.run(prune.workflows(_BATCH))
        results = await self._runner.run(prune.join_results(_BATCH))
        await self._prune_wakeups()
        telemetry.service_did(
            "prune", began, partitions=int(bool(dropped)), jobs=rows + published, keys=keys
        )
        if _BATCH in (rows, published, keys, signals, members, results):
            return 0.01
        if dropped or published:
            return _PAUSE_WITH_WORK_LEFT
        # Each attach briefly blocks finishing jobs, so partitions are attached only as often as
        # their width requires.
        return min(prune.width_of(attached) / 20, _PAUSE) if attached else _PAUSE

    async def _prune_wakeups(self) -> None:
        # A wake-up's age counts from its commit. Only a snapshot from that time shows which
        # wake-ups had committed.
        snapshot = await self._runner.run(prune.current_snapshot())
        self._snapshots.append((now := time.monotonic(), snapshot))
        old = None
        while now - self._snapshots[0][0] >= prune.WAKEUPS_KEPT:
            _, old = self._snapshots.popleft()
        if old is not None:
            await self._runner.run(prune.wakeups(self._wakeups_pruned_to, old))
            self._wakeups_pruned_to = old
