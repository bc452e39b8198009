"""Exporting the spans of ended runs. Every node that traces does so, whoever ended the runs."""

import asyncio
import logging
import time

from opentelemetry.trace import Tracer

from stepwell.agents.runs import run_spans
from stepwell.runtime.concurrency.tasks import within
from stepwell.runtime.connections.database import Database
from stepwell.runtime.core import AppCore
from stepwell.telemetry import providers

logger = logging.getLogger("stepwell")

_SERVICE = "the export of runs' spans"
_BATCH = 200
_SECONDS_TO_FLUSH = 3


def export_run_spans(core: AppCore) -> None:
    if _SERVICE not in core.services:
        exporter = _Exporter(core.database)
        core.services[_SERVICE] = exporter.poll
        core.flushers.append(exporter.flush)


class _Exporter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._under_way: set[asyncio.Task[float]] = set()

    async def poll(self) -> float:
        pause = self._database.settings.poll
        if (tracer := providers.tracer()) is None:
            return pause
        task = asyncio.create_task(self._export_all(tracer))
        self._under_way.add(task)
        task.add_done_callback(self._forget)
        # A node that stops must not drop the spans that it has taken, since they are given once.
        cost = await asyncio.shield(task)
        return min(max(pause, 10 * cost), 60)  # Under an old snapshot, dead rows slow the search.

    async def flush(self) -> None:
        if (tracer := providers.tracer()) is not None:
            await within(_SECONDS_TO_FLUSH, self._export_rest(tracer))

    def _forget(self, task: asyncio.Task[float]) -> None:
        self._under_way.discard(task)
        if not task.cancelled():
            task.exception()  # Or asyncio would log an error that came after the service stopped.

    async def _export_rest(self, tracer: Tracer) -> None:
        loop = asyncio.get_running_loop()
        here = [task for task in list(self._under_way) if task.get_loop() is loop]
        await asyncio.gather(*here, return_exceptions=True)
        await self._export_all(tracer)

    async def _export_all(self, tracer: Tracer) -> float:
        """Returns the seconds that the last search took."""
        while True:
            began = time.monotonic()
            taken = await self._database.run(run_spans.take_ended(_BATCH))
            cost, taken_at = time.monotonic() - began, time.time_ns()
            unbegun = [ended for ended in taken if "begun" not in ended and ended["run"]]
            for ended in taken:
                try:
                    if "begun" in ended:
                        run_spans.export(tracer, ended, taken_at)
                except Exception:  # The application's processors run here.
                    logger.exception("the span of a run could not be exported")
            # These were cancelled while queued. Beginning such a span also ends it.
            for ended in unbegun:
                origin = run_spans.Origin(ended["last_agent"], ended["caller"], ended["continues"])
                await run_spans.begin(
                    self._database, tracer, ended["run"], origin, ended["partition"]
                )
            if len(taken) < _BATCH and not unbegun:
                return cost
