"""The safety net for jobs that a claim has passed over.

Such a job is left when a claim skips a locked row, and the transaction that locked it then rolls
back. The sweeper remembers where wake-ups have announced jobs. Once the claims have passed such a
range, it reads the range without locking, and forgets the parts that have no job left. So it reads
a dead row about once, however long a snapshot keeps it.

A full sweep reads every queue from its start. That is how a node learns of the jobs whose wake-ups
it has not read, and so which partitions have jobs.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from stepwell.queue.lifecycle import sweep
from stepwell.queue.lifecycle.cursor import Range, merged
from stepwell.queue.lifecycle.lanes import NO_PARTITION
from stepwell.queue.lifecycle.sweep import Stretch
from stepwell.runtime.connections.costly_scan import CostlyScan
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.dispatch.producers import Producers
from stepwell.runtime.settings import NodeSettings

_MOST_RANGES = 8
_POLLS_BETWEEN_SWEEPS = 5
_POLLS_BETWEEN_FULL_SWEEPS = 60


class Sweeper:
    def __init__(
        self,
        runner: Runner,
        producers: Producers,
        claimant: Callable[[], Mapping[str, Any]],
        settings: NodeSettings,
    ) -> None:
        self._producers = producers
        self._claimant = claimant
        self._poll = settings.poll
        self._scan = CostlyScan(runner, settings.deadline)
        # Each page of a full sweep is timed separately, since one page may have all the dead rows.
        self._page_scans = defaultdict[int, CostlyScan](
            lambda: CostlyScan(runner, settings.deadline)
        )
        self._unswept: dict[tuple[str, str], list[Range]] = {}
        """By queue and partition, the ranges that may still have claimable jobs."""
        self._full_sweep_at = float("inf")
        self._workers = len(claimant()["workers"])

    def doubt_wakeups(self) -> None:
        """Make the next sweep a full one, since the node may have missed wake-ups."""
        self._full_sweep_at = 0

    async def sweep(self) -> float:
        workers = len(self._claimant()["workers"])
        if workers != self._workers:  # Claims have passed over the jobs of a worker that is new.
            self._workers = workers
            self._producers.claim_again()  # A sweep finds no suspects.
            self.doubt_wakeups()
        announced, self._producers.announced = self._producers.announced, []
        self._remember(
            Stretch(queue, partition, sweep.to_end_of_its_time(span))
            for woken in announced
            for queue, ranges in woken.items()
            for partition, span in ranges
        )
        if time.monotonic() >= self._full_sweep_at:
            await self._sweep_fully()
        else:
            await self._sweep_passed()
        return _POLLS_BETWEEN_SWEEPS * self._poll

    async def _sweep_passed(self) -> None:
        passed = [
            Stretch(queue, partition, span)
            for (queue, partition), spans in self._unswept.items()
            for span in spans
            if not self._producers[queue].will_scan(partition, span)
        ]
        found: list[Stretch] = []
        for start in range(0, len(passed), sweep.PAGE):
            page = passed[start : start + sweep.PAGE]
            found += await self._scan.run(sweep.narrow(page, self._claimant()))
        for queue, partition, span in passed:
            self._unswept[queue, partition].remove(span)
            if not self._unswept[queue, partition]:
                del self._unswept[queue, partition]
        self._report(found)

    async def _sweep_fully(self) -> None:
        """Paging keeps many partitions from exceeding a deadline or blocking the loop."""
        self._full_sweep_at = float("inf")  # A doubt that arises from here on needs another sweep.
        queues, start, page, pause = list(self._producers), NO_PARTITION, 0, 0.0
        try:
            while True:
                scan = self._page_scans[page]
                self._report(found := await scan.run(sweep.lanes(queues, start, self._claimant())))
                pause += scan.pause
                if len(found) < sweep.PAGE:
                    break
                queues = queues[queues.index(found[-1].queue) :]
                start, page = found[-1].partition, page + 1
        except BaseException:
            self.doubt_wakeups()
            raise
        # With no cause, it finds only rows that were changed without a wake-up, such as by hand. So
        # it gets a tenth of a costly scan's usual time.
        pause = max(_POLLS_BETWEEN_FULL_SWEEPS * self._poll, 10 * pause)
        self._full_sweep_at = min(self._full_sweep_at, time.monotonic() + pause)

    def _report(self, found: list[Stretch]) -> None:
        self._remember(found)
        for queue, partition, span in found:
            self._producers[queue].find(partition, span)

    def _remember(self, stretches: Iterable[Stretch]) -> None:
        added = defaultdict[tuple[str, str], list[Range]](list)
        for queue, partition, span in stretches:
            added[queue, partition].append(span)
        for key, spans in added.items():
            self._unswept[key] = merged(self._unswept.get(key, []) + spans, _MOST_RANGES)
