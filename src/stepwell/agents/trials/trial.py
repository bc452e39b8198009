"""The handle of a trial, which any process can hold."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from stepwell.agents.runs.cancel import cancel_jobs
from stepwell.agents.trials import records, store
from stepwell.agents.trials.records import TrialReport, TrialTurn, Verdict
from stepwell.errors import DatabaseUnavailable, NotFound
from stepwell.queue import checks
from stepwell.runtime.client.blocking import blocking
from stepwell.runtime.connections.database import Database

_LOOK_FOR_NODES_EVERY = 1.0


class OwnNode(NamedTuple):
    """A node that this process can run, which has a trial's worker and no other."""

    versioned_name: str
    """It can have any worker whose name starts with this."""
    running: Callable[[str], AbstractAsyncContextManager[object]]
    """Runs it with the worker of that name."""


@dataclass(frozen=True)
class Trial:
    """The handle of a trial of a candidate on stored turns."""

    id: str
    _database: Database = field(repr=False, compare=False)
    _own_node: OwnNode | None = field(default=None, repr=False, compare=False)

    async def report(self, timeout: checks.Duration | None = None) -> TrialReport:
        """Wait until no turn is pending, and return the report.

        While no node has the candidate, this process runs the trial's jobs, and no others. Raises
        `TimeoutError` after `timeout`, and a later call then goes on with the trial.
        """
        seconds = math.inf if timeout is None else checks.seconds("timeout", timeout)
        if (await self.progress()).pending:
            await self._see_through(time.monotonic() + seconds)
        if (report := await self.progress()).pending:
            late = f"trial {self.id} has {report.pending:,} turns left after {seconds:g} s"
            why = await obstacle_to(self)
            if why is None and await self._database.run(store.waits_for_rate(self.id)):
                why = "its calls wait for a rate limit, the model's own or its provider's"
            raise TimeoutError(f"{late}: {why}" if why else late)
        return report

    async def progress(self) -> TrialReport:
        """Return the report as it stands, without waiting."""
        if (report := await self._database.run(records.show(self.id))) is None:
            raise await self._not_found()
        return report

    async def turns(
        self, verdict: Verdict | None = None, *, after: int = 0, limit: int = 100
    ) -> list[TrialTurn]:
        """Return turns with their two replies. For the next page, pass the last `number`."""
        if verdict is not None:
            checks.one_of("verdict", verdict, get_args(Verdict))
        after, limit = checks.integer("after", after, 0), checks.integer("limit", limit, 1, 1000)
        chosen = records.turns(self.id, verdict, None, after, limit)
        if not (found := await self._database.run(chosen)):
            await self.progress()
        return found

    async def cancel(self) -> int:
        """Skip the turns that are pending, and return how many there were."""
        if not (job_ids := await self._database.run(store.live_jobs(self.id))):
            await self.progress()
        await cancel_jobs(self._database, job_ids)
        return len(job_ids)

    async def delete(self) -> None:
        """Cancel the trial, and delete it with its copies."""
        await self.cancel()
        await self._database.run(store.delete(self.id))

    def report_sync(self, timeout: checks.Duration | None = None) -> TrialReport:
        """The blocking form of `report`, for a thread that runs no event loop."""
        return asyncio.run(self.report(timeout))

    progress_sync = blocking(progress)
    turns_sync = blocking(turns)
    cancel_sync = blocking(cancel)
    delete_sync = blocking(delete)

    async def _see_through(self, ends_at: float) -> None:
        """Wait until no job is left, or until `ends_at`. Run the jobs if no node does."""
        node = self._own_node
        async with AsyncExitStack() as stack:
            while (left := ends_at - time.monotonic()) > 0:
                with suppress(DatabaseUnavailable):
                    standing = await self._database.run(store.standing(self.id)) if node else None
                    if node and standing and not standing.has_node and self._can_run(standing):
                        await stack.enter_async_context(node.running(standing.worker))
                        node = None
                pause = min(left, _LOOK_FOR_NODES_EVERY)
                try:
                    await self._database.watch(store.ended, self.id, pause)
                    return
                except TimeoutError:
                    pass
                except DatabaseUnavailable:
                    await asyncio.sleep(pause)

    def _can_run(self, standing: store.Standing) -> bool:
        node = self._own_node
        return node is not None and standing.worker.startswith(node.versioned_name)

    async def _not_found(self) -> NotFound:
        return await self._database.explained(NotFound(f"there is no trial {self.id!r}"))


async def obstacle_to(trial: Trial) -> str | None:
    """Why neither a node nor this process can work on a trial's pending turns, if that is so."""
    if (standing := await trial._database.run(store.standing(trial.id))) is None:
        return None
    if not (standing.has_node or trial._can_run(standing)):
        return "no node has the candidate as it was, with any comparison that it was given"
    return f'the queue "{standing.queue}" is paused' if standing.is_paused else None
