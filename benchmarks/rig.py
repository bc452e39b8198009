"""What a trial gives to its workload and to its system."""

import asyncio
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from benchmarks.loopback.sidecar import Sidecar
from benchmarks.observer import Observer
from benchmarks.systems import adapter
from benchmarks.systems.contract import Agents, Jobs, Streams, System
from benchmarks.tally import STALL_SECONDS, Tally

Figures = dict[str, Any]


@dataclass
class Rig:
    system: str
    url: str
    observer: Observer
    tally: Tally
    tasks: asyncio.TaskGroup
    contexts: AsyncExitStack
    proxy: Sidecar | None

    async def jobs(self, **options: Any) -> Jobs:
        return await self._prepare("Jobs", options)

    async def agents(self, **options: Any) -> Agents:
        return await self._prepare("Agents", options)

    async def streams(self, **options: Any) -> Streams:
        return await self._prepare("Streams", options)

    async def finish(self, system: System, count: int) -> float:
        """The time by which `count` have started and the database has nothing pending."""
        # Polling begins only at the end, so that it costs the system nothing.
        await self.tally.reach(count)
        deadline = time.perf_counter() + STALL_SECONDS
        while await system.is_pending():
            if time.perf_counter() > deadline:
                raise RuntimeError("everything started, but some of it never ended")
            await asyncio.sleep(0.002)
        return time.perf_counter()

    async def verify(self, system: System, count: int) -> None:
        started, stored = len(self.tally), await system.count_done()
        if not started == stored == count:
            raise RuntimeError(f"of {count}, {started} started and {stored} are stored as done")

    async def round_trips(self) -> int:
        return await self.proxy.ask() if self.proxy else 0

    async def _prepare(self, role: str, options: dict[str, Any]) -> Any:
        system = adapter(self.system, role)(self, **options)
        await system.prepare()
        return system
