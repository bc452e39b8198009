"""Moving back the times that were counted from the database's clock while it was ahead."""

import logging
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial

from stepwell.queue.db.statement import Statement
from stepwell.queue.storage import clock
from stepwell.runtime.connections.costly_scan import CostlyScan
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.maintenance.clock_watch import ClockWatch
from stepwell.runtime.settings import NodeSettings
from stepwell.runtime.wording import counted

logger = logging.getLogger("stepwell")

_BATCH = 5000


class Retimer:
    """Scans once the clock has stepped back, and also now and then, as no node may have seen it."""

    def __init__(self, runner: Runner, settings: NodeSettings, watch: ClockWatch) -> None:
        self._runner = runner
        self._settings = settings
        self._watch = watch
        statements: list[Callable[[datetime], Statement[int]]] = [
            partial(clock.retime_jobs, limit=_BATCH, notify=settings.notify),
            partial(clock.retime_waits, limit=_BATCH, notify=settings.notify),
            partial(clock.retime_expiries, limit=_BATCH),
        ]
        self._scans = [(CostlyScan(runner, settings.deadline), each) for each in statements]
        self._scanned_at = self._next_scan = 0.0

    async def retime(self) -> float:
        began = time.monotonic()
        if began < self._next_scan and self._watch.stepped_back_at < self._scanned_at:
            return self._settings.tick
        reading = await self._watch.read(self._runner)
        if not self._watch.is_trusted:
            return self._settings.tick
        if moved := sum([await scan.run(build(reading)) for scan, build in self._scans]):
            logger.warning(
                "the database's clock has been ahead, so the times of %s were moved back",
                counted(moved, "row"),
            )
            return 0
        # The scans almost never find anything, so they get a tenth of a costly scan's usual time.
        pause = 10 * sum(scan.pause for scan, _ in self._scans)
        self._scanned_at, self._next_scan = began, began + max(self._settings.lease, pause)
        return self._settings.tick
