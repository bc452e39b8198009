"""Noticing that a deploy has removed an agent's end step, so that its jobs do not pile up."""

import logging
import time

from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.queue.db.statement import Statement, scalar
from stepwell.runtime.connections.database import Database

logger = logging.getLogger("stepwell")

BATCH = 1000


class RemovedEndStep:
    """Withdraws the end step once no node has had it for `deploy_grace`, and cancels its jobs."""

    def __init__(self, database: Database, agent: AgentDefinition) -> None:
        self._database = database
        self._agent = agent
        self._missing_since: float | None = None
        self._was_withdrawn = False

    async def check(self) -> float:
        """Returns the seconds until the next check."""
        now, grace = time.monotonic(), self._agent.config.deploy_grace
        pause = 2 * self._database.settings.lease
        if self._was_withdrawn:
            # A run that was ending during the withdrawal may have left one more job.
            await self._withdraw()
            self._was_withdrawn = False
        elif not await self._database.run(_is_missing(self._agent.end_worker)):
            self._missing_since = None
        elif self._missing_since is None:
            self._missing_since = now
            return min(pause, grace)
        elif now - self._missing_since >= grace:
            await self._withdraw()
            self._missing_since, self._was_withdrawn = None, True
        return pause

    async def _withdraw(self) -> None:
        worker, cancelled = self._agent.end_worker, BATCH
        while cancelled == BATCH:
            if cancelled := await self._database.run(_withdraw(worker, self._database.notify)):
                logger.warning("no node has %s, so %d of its jobs are cancelled", worker, cancelled)


def _is_missing(worker: str) -> Statement[bool]:
    return Statement("select {schema}.is_end_step_missing(%(worker)s)", {"worker": worker}, scalar)


def _withdraw(worker: str, notify: bool) -> Statement[int]:
    return Statement(
        "select {schema}.withdraw_end_step(%(worker)s, %(limit)s, %(notify)s)",
        {"worker": worker, "limit": BATCH, "notify": notify},
        scalar,
    )
