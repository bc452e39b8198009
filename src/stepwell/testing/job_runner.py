"""A node's executor, run on chosen jobs, with no lease and none of its services."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, suppress

from stepwell.queue.admin import job_admin
from stepwell.queue.lifecycle.claim import Claim
from stepwell.queue.lifecycle.exchange import Bookmark, exchange
from stepwell.runtime.app import App
from stepwell.runtime.concurrency.tasks import let_end
from stepwell.runtime.connections.job_transaction import TransactionPools
from stepwell.runtime.connections.pool import Pool
from stepwell.runtime.dispatch.claim_reconciler import Auditor
from stepwell.runtime.dispatch.finish_retrier import Stragglers
from stepwell.runtime.execution.attempt import Ending
from stepwell.runtime.execution.executor import Executor
from stepwell.testing.outcomes import OUTCOMES, Attempted
from stepwell.testing.scheduling import Candidate

_CONNECTIONS = 3
_SECONDS_TO_STOP = 1


class JobRunner:
    def __init__(self, app: App, conninfo: str, queues: Collection[str]) -> None:
        settings, schema = app.settings, app.database.schema
        self._app = app
        self._node_id = secrets.randbits(63)
        self.pool = Pool(conninfo, schema, _CONNECTIONS)
        self._executor = Executor(
            "test",
            dict.fromkeys(queues, 1),
            app.workers,
            self.pool,
            self.pool,
            app.enqueuer,
            TransactionPools(conninfo, schema, settings.transaction_pool, settings.notify),
            on_settled=self._on_settled,
        )
        self._stragglers = Stragglers(self.pool, settings.notify, self._executor.look)
        self._auditor = Auditor(self._node_id, settings, self.pool, self._executor, asyncio.Lock())

    async def run(self, jobs: Sequence[Candidate]) -> list[Attempted]:
        """Run together those of the jobs that can be claimed, and commit their outcomes."""
        claims = [claim for job in jobs for claim in await self._claim(job)]
        self._executor.start(claims)
        endings = [(claim, Ending()) for claim in claims]
        for claim, ending in endings:
            self._executor.held[claim.id].ending = ending
        self._executor.hurry_chunks()
        await self._settle()
        return [
            Attempted(job.id, job.worker, job.attempt, OUTCOMES[end.verdict], end.value, end.error)
            for job, end in endings
        ]

    async def close(self) -> None:
        executor = self._executor
        executor.release_all()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_TO_STOP):
                    await self._settle()
            await let_end([attempt.task for attempt in executor.in_slots], _SECONDS_TO_STOP)
        finally:
            self._stragglers.tasks.cancel()
            executor.dead_letters.tasks.cancel()
            await asyncio.gather(self.pool.close(), executor.transactions.close())

    async def _claim(self, job: Candidate) -> list[Claim]:
        workers = self._app.workers
        claiming = exchange(
            taker={
                "node": self._node_id,
                "token": secrets.randbits(63),
                "workers": workers.names,
                "prefixes": workers.prefixes,
            },
            queues=[],  # So that no queue's controls apply: the caller has chosen.
            outcomes=[],
            room={},
            wants=[job.want()],
            bookmark=Bookmark(),
            horizon=0,
            notify=self._app.settings.notify,
        )
        return (await self.pool.run(claiming)).claims

    async def _settle(self) -> None:
        executor = self._executor
        while executor.held:
            while executor.ready:
                attempt = executor.ready.popleft()
                attempt.let_go()
                self._stragglers.take([attempt])
            await executor.alarm.wait(self._app.settings.poll)
            await self._auditor.stop_lost()
        await executor.emptied()

    def _on_settled(self, job_id: int) -> None:
        self._app.database.nudge(job_admin.ended, job_id)
        self._executor.alarm.ring()


@asynccontextmanager
async def open_runner(app: App, queues: Collection[str]) -> AsyncIterator[JobRunner]:
    async with app:
        runner = JobRunner(app, await app.database.checked(), queues)
        try:
            yield runner
        finally:
            await runner.close()
