"""The safety net for jobs that are behind a cursor and have no wake-up.

Such a job is left when a claim skips a locked row, and the transaction that locked it then rolls
back. The sweep is also how a new node learns which partitions have jobs.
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
        # Each page of each queue is timed separately, since one page may have all the dead rows.
        self._scans = defaultdict[tuple[str, int], CostlyScan](
            lambda: CostlyScan(runner, settings.deadline)
        )
        self._claimant = claimant
        self._shortest_pause = 5 * settings.poll

    async def sweep(self) -> float:
        pauses = [await self._sweep(producer) for producer in self._producers]
        return max(self._shortest_pause, sum(pauses))

    async def _sweep(self, producer: Producer) -> float:
        """Sweep one queue, and return the pause that its cost calls for.

        Paging keeps a queue with many partitions from exceeding a deadline or blocking the loop.
        """
        start, page, pause = NO_PARTITION, 0, 0.0
        while True:
            scan = self._scans[producer.queue, page]
            statement = claim.sweep(producer.queue, producer.positions(), self._claimant(), start)
            producer.find(found := await scan.run(statement))
            pause += scan.pause
            if len(found) < claim.SWEPT_LANES:
                return pause
            start, page = found[-1][0], page + 1
