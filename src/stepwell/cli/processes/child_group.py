"""Keeping a number of children running, until they are told to stop or none can start."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace

from stepwell.cli.failures import FAILED, complain
from stepwell.cli.processes.assignment import Assignment
from stepwell.cli.processes.child import Child
from stepwell.cli.processes.health_port import not_running
from stepwell.runtime.concurrency.tasks import Tasks, wait_for_tasks
from stepwell.runtime.node.health import Health
from stepwell.runtime.wording import ending

logger = logging.getLogger("stepwell")

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 30
_SECONDS_TO_REPLACE = 60


class ChildGroup:
    def __init__(
        self, assignment: Assignment, size: int, on_start: Callable[[Child], None]
    ) -> None:
        self._assignment = assignment
        self._on_start = on_start
        self._children: list[Child | None] = [None] * size
        self._retiring: set[Child] = set()
        """Children that have been replaced, and still finish their jobs."""
        self._replaced_at = [-math.inf] * size
        self._farewells = Tasks()
        self._spawn_lock = asyncio.Lock()
        self._stopping = asyncio.Event()
        self._stops = 0
        self._status = 0

    def health(self) -> list[Health]:
        return [self._health_of(index) for index in range(len(self._children))]

    def stop(self, times: int) -> None:
        """Stops the children. With `times` 1 their running jobs finish, and with 2 are released."""
        self._stops = max(self._stops, times)
        self._stopping.set()
        for child in self._everyone():
            child.stop(self._stops)

    async def run(self) -> int:
        """Runs until all the children have ended, and returns the command's exit status."""
        await asyncio.gather(*map(self._keep_filled, range(len(self._children))))
        await wait_for_tasks(self._farewells)
        return self._status

    def _health_of(self, index: int) -> Health:
        if (child := self._children[index]) is None:
            return not_running("its process has yet to start")
        health = child.health()
        is_new = time.monotonic() - self._replaced_at[index] < _SECONDS_TO_REPLACE
        if not self._stopping.is_set() and (child.is_retiring or (is_new and child.is_starting)):
            # This is routine, so it must not make an orchestrator restart the command.
            return Health(health.node, {}, {"replacing": "its process is being replaced"})
        return health

    def _everyone(self) -> list[Child]:
        return [*filter(None, self._children), *self._retiring]

    async def _keep_filled(self, index: int) -> None:
        pause = _FIRST_PAUSE
        while child := await self._spawn(index):
            began = time.monotonic()
            if await child.started():
                self._on_start(child)
            await child.replaceable()
            if child.is_retiring:
                self._retiring.add(child)
                self._farewells.start(self._see_off(child))
                self._replaced_at[index], pause = time.monotonic(), _FIRST_PAUSE
                continue
            self._replaced_at[index] = -math.inf
            status = await child.ended()
            if self._stopping.is_set():
                return
            if time.monotonic() - began > _LONGEST_PAUSE:
                pause = _FIRST_PAUSE
            logger.warning(
                "process %d %s; another starts in %g s", child.pid, ending(status), pause
            )
            await self._rest(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _see_off(self, child: Child) -> None:
        if status := await child.ended():
            logger.warning("process %d %s while it was being replaced", child.pid, ending(status))
        self._retiring.remove(child)

    async def _spawn(self, index: int) -> Child | None:
        # While no child is serving, they start one at a time, so a start-up error is printed once.
        async with self._spawn_lock:
            if self._stopping.is_set():
                return None
            before = self._children[index]
            assignment = replace(
                self._assignment, predecessor=before.silent_node if before else None
            )
            child = self._children[index] = await Child.spawn(assignment)
            child.stop(self._stops)
            if not (self._any_serving() or await child.started() or self._any_serving()):
                self._give_up(await child.ended())
            return child

    def _any_serving(self) -> bool:
        return any(child.is_serving for child in self._everyone())

    def _give_up(self, status: int) -> None:
        if not self._stopping.is_set():
            if status <= 0:  # With a positive status, the child has printed the reason itself.
                complain(f"the worker process {ending(status)} before it could start")
            self._status = max(status, FAILED)
            self.stop(1)

    async def _rest(self, seconds: float) -> None:
        try:
            await asyncio.wait_for(self._stopping.wait(), seconds)
        except TimeoutError:
            return
