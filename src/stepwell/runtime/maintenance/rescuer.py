"""Returning the jobs of dead nodes to their queues."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from stepwell.errors import StepwellError
from stepwell.queue import nodes
from stepwell.queue.lifecycle import claim
from stepwell.queue.lifecycle.finish import Finished
from stepwell.runtime.connections.costly_scan import CostlyScan
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.dispatch.finish_retrier import finish_apart
from stepwell.runtime.execution import outcomes
from stepwell.runtime.execution.attempt_span import placement_of
from stepwell.runtime.execution.dead_letters import DeadLetters
from stepwell.runtime.registry import Registry
from stepwell.runtime.settings import NodeSettings
from stepwell.runtime.wording import counted
from stepwell.telemetry import jobs as telemetry
from stepwell.telemetry import providers
from stepwell.telemetry.waits import DatabaseClock

logger = logging.getLogger("stepwell")

_BATCH = 500


class Rescuer:
    def __init__(
        self,
        node_id: int,
        settings: NodeSettings,
        runner: Runner,
        registry: Registry,
        dead_letters: DeadLetters,
        node_name: str,
        on_rescue: Callable[[], None],
        *,
        only_known: bool,
    ) -> None:
        """`only_known` leaves the jobs of the workers that `registry` lacks."""
        self._only_known = only_known
        self._node_id = node_id
        self._settings = settings
        self._runner = runner
        self._scan = CostlyScan(runner, settings.deadline)
        self._registry = registry
        self._dead_letters = dead_letters
        self._node_name = node_name
        self._on_rescue = on_rescue
        self._next_search = 0.0

    async def rescue(self) -> float:
        began = time.time_ns()
        expired = await self._runner.run(nodes.expire(self._node_id))
        for name in expired:
            logger.warning("node %s has lost its lease", name)
            self._next_search = 0
        rescued = await self._rescue_orphans() if time.monotonic() >= self._next_search else 0
        telemetry.service_did("rescue", began, nodes=len(expired), jobs=rescued)
        return 0 if rescued == _BATCH else self._settings.tick

    async def _rescue_orphans(self) -> int:
        """Rescue one batch of jobs whose node is gone, and return how many were rescued.

        This also runs when no node has just expired, since a claim can commit after its node is
        gone.
        """
        orphans = await self._scan.run(claim.orphans(_BATCH))
        if self._only_known:
            orphans = [orphan for orphan in orphans if orphan.worker in self._registry]
        if not orphans:
            self._next_search = time.monotonic() + self._scan.pause
            return 0
        async with self._dead_letters.rescue_under_way:
            return await self._put_back(orphans)

    async def _put_back(self, orphans: Sequence[claim.Claim]) -> int:
        claims = {
            outcomes.rescued(orphan, "its node stopped answering"): orphan for orphan in orphans
        }
        began = time.time_ns()  # Once the rescue commits, the next attempt may start at any moment.
        answers = finish_apart(self._runner, list(claims), self._settings.notify)
        rescued = [
            (claims[outcome], verdict)
            async for outcome, answer in answers
            if isinstance(answer, Finished) and (verdict := answer.verdict(outcome)) != "lost"
        ]
        if rescued:
            logger.warning("rescued %s", counted(len(rescued), "job"))
            self._on_rescue()
        for orphan, verdict in rescued:
            if verdict == "discarded":
                logger.error("job %d is discarded: its node dies each time", orphan.id)
                self._dead_letters.announce(orphan)
            if providers.enabled():
                await self._record_lost_attempt(orphan, verdict, began)
        return len(rescued)

    async def _record_lost_attempt(self, orphan: claim.Claim, verdict: str, rescued: int) -> None:
        """Stand in for the span that was lost with the node, which fell silent a lease ago."""
        placement = telemetry.Placement(orphan.worker)
        clock = DatabaseClock(None, rescued)  # The claim is old, so it says nothing of the clocks.
        with suppress(KeyError, StepwellError):
            worker = self._registry[orphan.worker]
            placement = telemetry.Placement(worker.name)
            if worker.trace_parent is not None and (
                args := orphan.args or await self._runner.run(claim.arguments_of(orphan.id))
            ):
                placement = await placement_of(worker, orphan, worker.arguments.decode(args), clock)
        began = min(clock(orphan.started_at), rescued) if orphan.started_at else rescued
        span = telemetry.Processing(orphan, self._node_name, placement, began)
        span.lost_with_its_node(rescued - round(self._settings.lease * 1e9), rescued)
        span.close(verdict, "Rescued")
