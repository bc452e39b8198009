"""Comparing the jobs that a node holds with the rows that it owns, in both directions."""

import asyncio
import logging
import time

from stepwell.queue.lifecycle import claim
from stepwell.queue.lifecycle.finish import Outcome
from stepwell.runtime.connections.costly_scan import CostlyScan
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.dispatch.finish_retrier import finish_apart
from stepwell.runtime.execution.executor import Executor
from stepwell.runtime.settings import NodeSettings

logger = logging.getLogger("stepwell")

_LONGEST_PAUSE = 600


class ClaimReconciler:
    def __init__(
        self,
        node_id: int,
        settings: NodeSettings,
        runner: Runner,
        executor: Executor,
        exchange_under_way: asyncio.Lock,
    ) -> None:
        self._node_id = node_id
        self._settings = settings
        self._runner = runner
        self._scan = CostlyScan(runner, settings.deadline)
        self._executor = executor
        self._exchange_under_way = exchange_under_way
        self._doubted_at = time.monotonic()

    def doubt_exchange(self) -> None:
        """Note that an exchange went unanswered, so that its claims may commit at any time."""
        self._doubted_at = time.monotonic()

    async def stop_lost(self) -> float:
        """Interrupt the workers whose job was cancelled, deleted or rescued."""
        if running := [each for each in self._executor.held.values() if each.outcome is None]:
            tokens = await self._runner.run(claim.tokens_of([each.claim.id for each in running]))
            for attempt in running:
                if tokens.get(attempt.claim.id) != attempt.claim.token:
                    attempt.release()
        return self._settings.poll

    async def release_strays(self) -> float:
        """Release the jobs whose claim committed after the node stopped waiting for the reply."""
        owned = await self._scan.run(claim.claims_of(self._node_id))
        # Wait for the exchange under way. After it, a claim in `owned` that the node does not know
        # of will never reach the node.
        async with self._exchange_under_way:
            held = {(each.claim.id, each.claim.token) for each in self._executor.held.values()}
        # Most of the unheld jobs have finished since the scan, so their tokens no longer hold.
        if unheld := [pair for pair in owned if pair not in held]:
            tokens = await self._runner.run(claim.tokens_of([job_id for job_id, _ in unheld]))
            if strays := [Outcome(*pair, "released") for pair in unheld if pair in tokens.items()]:
                logger.warning("releasing %d jobs whose claim was never heard of", len(strays))
                async for _ in finish_apart(self._runner, strays, self._settings.notify):
                    self._executor.hint()
        # The scan reads all the dead rows that this node has left, and only an unanswered exchange
        # leaves strays. So the pause grows with the time since the last one.
        pause = min((time.monotonic() - self._doubted_at) / 2, _LONGEST_PAUSE)
        return max(self._settings.beat, pause, self._scan.pause)
