"""The safety net for jobs behind a cursor that no wake-up speaks of.

A claim skips a locked row, and whoever locked it may then roll back. It is also how a
new node learns which partitions have jobs.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from stepwell.queue.lifecycle import claim
from stepwell.queue.lifecycle.lanes import NO_PARTITION
from stepwell.runtime.connections.costly_scan import CostlyScan
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.dispatch.producer import Producer
from stepwell.runtime.settings import NodeSettings


class Sweeper:
    def __init__(
        self,
        runner: Runner,
        producers: Iterable[Producer],
        claimant: Callable[[], Mapping[str, Any]],
        settings: NodeSettings,
    ) -> None:
        self._producers = list(producers)
        # By queue and page, since the dead rows may all lie in one.
        self._scans = defaultdict[tuple[str, int], CostlyScan](
            lambda: CostlyScan(runner, settings.deadline)
        )
        self._claimant = claimant
        self._shortest_pause = 5 * settings.poll

    async def sweep(self) -> float:
        pauses = [await self._sweep(producer) for producer in self._producers]
        return max(self._shortest_pause, sum(pauses))

    async def _sweep(self, producer: Producer) -> float:
        """In pages, so that no number of partitions passes a deadline or blocks the loop."""
        start, page, pause = NO_PARTITION, 0, 0.0
        while True:
            scan = self._scans[producer.queue, page]
            statement = claim.sweep(producer.queue, producer.positions(), self._claimant(), start)
            producer.find(found := await scan.run(statement))
            pause += scan.pause
            if len(found) < claim.SWEPT_LANES:
                return pause
            start, page = found[-1][0], page + 1
