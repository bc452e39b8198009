"""One node at a time does the upkeep. That saves duplicate work; nothing's safety rests on it."""

import logging
import time

from stepwell.queue import nodes
from stepwell.runtime.concurrency.service import Alarm, Step
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.settings import NodeSettings

logger = logging.getLogger("stepwell")


class Leader:
    def __init__(self, node_id: int, settings: NodeSettings, runner: Runner) -> None:
        self._node_id = node_id
        self._settings = settings
        self._runner = runner
        self._until = 0.0
        self._duties: list[Alarm] = []

    @property
    def leading(self) -> bool:
        return time.monotonic() < self._until

    async def elect(self) -> float:
        # Counted from before the statement, the lease ends here no later than in the database.
        began = time.monotonic()
        won = await self._runner.run(nodes.elect(self._node_id, self._settings.lease))
        if won and not self.leading:
            logger.debug("this node is now the leader")
            for alarm in self._duties:
                alarm.ring()
        self._until = began + self._settings.lease if won else 0
        return self._settings.tick

    def duty(self, step: Step) -> tuple[Step, Alarm]:
        """A service's step that runs only while this node leads, and the alarm that starts it."""

        async def if_leading() -> float:
            return await step() if self.leading else self._settings.lease

        self._duties.append(Alarm())
        return if_leading, self._duties[-1]
