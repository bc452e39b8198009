"""Maintenance of limits: dropping spent rates, and what departed nodes have left behind."""

from stepwell.queue.limits import queue_limits
from stepwell.queue.storage import horizon
from stepwell.runtime.connections.costly_scan import CostlyScan
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.settings import NodeSettings

_BATCH = 20_000


class LimitPruner:
    def __init__(self, runner: Runner, settings: NodeSettings) -> None:
        self._runner = runner
        self._pruning = CostlyScan(runner, settings.deadline)
        self._shortest_pause = settings.lease

    async def prune(self) -> float:
        await self._runner.run(queue_limits.review())
        seen = await self._runner.run(horizon.read())
        if await self._pruning.run(queue_limits.prune_tallies(_BATCH, seen.lag)) == _BATCH:
            return self._pruning.pause
        return max(self._shortest_pause, self._pruning.pause)
