"""Electing one node to do the maintenance.

The election only avoids duplicate work: no guarantee depends on there being one leader.
"""

import logging
import time

from stepwell.queue import nodes
from stepwell.runtime.concurrency.service import Service, Waker
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.maintenance.clock_watch import ClockWatch
from stepwell.runtime.settings import NodeSettings

logger = logging.getLogger("stepwell")


class Leader:
    def __init__(self, node_id: int, settings: NodeSettings, runner: Runner) -> None:
        self._node_id = node_id
        self._settings = settings
        self._runner = runner
        self._until = 0.0
        self._wakers: list[Waker] = []
        self.clock = ClockWatch()
        """Followers watch the clock too, since a jump may end the leader's lease."""

    @property
    def leading(self) -> bool:
        return time.monotonic() < self._until

    async def elect(self) -> float:
        # Timed from before the statement, so that the lease ends here no later than in the
        # database.
        began = time.monotonic()
        won, now = await self._runner.run(nodes.elect(self._node_id, self._settings.lease))
        self.clock.observe(now)
        if won and not self.leading:
            logger.debug("this node is now the leader")
            for waker in self._wakers:
                waker.wake()
        self._until = began + self._settings.lease if won else 0
        return self._settings.tick

    def while_leading(self, service: Service) -> tuple[Service, Waker]:
        """Make a service run only while this node leads. The waker starts it upon election."""

        async def if_leading() -> float:
            return await service() if self.leading else self._settings.lease

        self._wakers.append(Waker())
        return if_leading, self._wakers[-1]
