"""Watching the database's clock, and moving back the times of runs from when it was ahead."""

import time

from stepwell.queue.db.statement import Statement, nothing
from stepwell.queue.storage import clock
from stepwell.runtime.connections.database import Database
from stepwell.runtime.maintenance.clock_watch import ClockWatch


class RunRetimer:
    """Scans once the clock has stepped back, and also now and then, as no node may have seen it."""

    def __init__(self, database: Database, watch: ClockWatch) -> None:
        self._database = database
        self._watch = watch
        self._scanned_at = self._next_scan = self._last_cost = 0.0

    async def retime(self) -> float:
        watch = self._watch
        watch.observe(reading := await self._database.run(clock.read()))
        began = time.monotonic()
        if watch.is_trusted and (
            began >= self._next_scan or watch.stepped_back_at > self._scanned_at
        ):
            # The clock may have stepped back since that reading.
            sql = "select {schema}.retime_runs() where clock_timestamp() >= %(trusted)s"
            await self._database.run(Statement(sql, {"trusted": reading}, nothing))
            # The scan reads the dead rows of ended runs and almost never finds anything, so it gets
            # 0.2% of the time. One slow scan may be a passing stall.
            cost = time.monotonic() - began
            self._scanned_at, self._next_scan = began, began + 500 * min(cost, self._last_cost)
            self._last_cost = cost
        return 2 * self._database.settings.lease
