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

    worker: str
    running: Callable[[], AbstractAsyncContextManager[object]]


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
        ends_at, node = time.monotonic() + seconds, self._own_node
        async with AsyncExitStack() as stack:
            report = await self.progress()
            while report.pending and (left := ends_at - time.monotonic()) > 0:
                with suppress(TimeoutError, DatabaseUnavailable):
                    if node and await self._is_left_to(node):
                        await stack.enter_async_context(node.running())
                        node = None
                    pause = min(left, _LOOK_FOR_NODES_EVERY)
                    await self._database.watch(store.ended, self.id, pause)
                    report = await self.progress()
        if (report := await self.progress()).pending:
            late = f"trial {self.id} has {report.pending:,} turns left after {seconds:g} s"
            raise TimeoutError(": ".join(filter(None, [late, await obstacle_to(self)])))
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
        if not (found := await self._database.run(records.turns(self.id, verdict, after, limit))):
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

    async def _is_left_to(self, node: OwnNode) -> bool:
        return await self._database.run(store.worker_of(self.id)) == (node.worker, False)

    async def _not_found(self) -> NotFound:
        return await self._database.explained(NotFound(f"there is no trial {self.id!r}"))


async def obstacle_to(trial: Trial) -> str | None:
    """Why neither a node nor this process can work on a trial's pending turns, if that is so."""
    match await trial._database.run(store.worker_of(trial.id)):
        case (worker, False) if not (trial._own_node and trial._own_node.worker == worker):
            return "no node has the candidate as it was, with any comparison that it was given"
    return None
