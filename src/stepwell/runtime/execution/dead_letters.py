"""Telling the application of the jobs that this node discards."""

import asyncio
import logging

from tenacity import AsyncRetrying, retry_if_exception, wait_random_exponential

from stepwell.queue.admin import job_info
from stepwell.queue.admin.job_info import JobInfo
from stepwell.queue.db.connection import is_transient
from stepwell.queue.lifecycle.claim import Claim
from stepwell.runtime.concurrency.tasks import Tasks
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.execution.log_records import current_claim
from stepwell.runtime.hooks import Hooks
from stepwell.telemetry import jobs as telemetry

logger = logging.getLogger("stepwell")


class DeadLetters:
    """Calls the `on_discard` hooks in their own tasks after the commit, so they hold no slot."""

    def __init__(self, hooks: Hooks, runner: Runner) -> None:
        self._hooks = hooks
        self._runner = runner
        self.tasks = Tasks()
        self.rescue_under_way = asyncio.Lock()
        """Held from before a rescue commits until its discarded jobs are passed to `announce`."""

    def announce(self, claim: Claim) -> None:
        telemetry.count_discarded(claim.queue, claim.worker)
        if self._hooks.on_discard:
            self.tasks.start(self._announce(claim))

    async def announced(self) -> None:
        while self.tasks:
            await asyncio.wait(self.tasks)

    async def _announce(self, claim: Claim) -> None:
        current_claim.set(claim)
        patiently = AsyncRetrying(
            retry=retry_if_exception(is_transient), wait=wait_random_exponential(0.05, max=2)
        )
        try:
            found: list[JobInfo] = await patiently(
                self._runner.run, job_info.get(claim.id, claim.size)
            )
        except asyncio.CancelledError:
            logger.error("no on_discard hook is called for job %d: the node stopped", claim.id)
            raise
        for info in found:
            await self._hooks.discarded(info)
