"""A recurring statement that reads dead rows, and so grows slow under an old snapshot."""

import time
from collections import deque
from typing import TypeVar

from stepwell.queue.db.statement import Statement
from stepwell.runtime.connections.pool import Runner

T = TypeVar("T")

_LONGEST_DEADLINE = 60


class CostlyScan:
    """Runs a recurring scan, and adapts its deadline and pause to how long it has been taking."""

    def __init__(self, runner: Runner, deadline: float) -> None:
        self._runner = runner
        self._shortest_deadline = deadline
        self._last_try = 0.0
        self._costs = deque([0.0], maxlen=3)

    @property
    def pause(self) -> float:
        """The pause that keeps the scan to 2% of the time.

        The quickest recent scan sets the pause, since a passing stall is not the scan's real cost.
        """
        return 50 * min(self._costs)

    async def run(self, statement: Statement[T]) -> T:
        # The deadline grows only when needed, since it is also how long an unresponsive connection
        # blocks the service.
        deadline = min(max(self._shortest_deadline, 3 * self._last_try), _LONGEST_DEADLINE)
        began = time.monotonic()
        try:
            result = await self._runner.run(statement, deadline)
        finally:
            self._last_try = time.monotonic() - began
        self._costs.append(self._last_try)
        return result
