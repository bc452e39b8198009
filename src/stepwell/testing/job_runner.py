"""Runs chosen jobs on a node's executor, without a lease or any of a node's services."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from stepwell.queue.admin import job_info
from stepwell.queue.db.connector import Connector
from stepwell.queue.db.statement import Statement
from stepwell.queue.lifecycle import workers
from stepwell.queue.lifecycle.claim import Claim
from stepwell.queue.lifecycle.exchange import WakeupCursor, exchange
from stepwell.runtime.app import App, core_of
from stepwell.runtime.concurrency import forks
from stepwell.runtime.concurrency.service import Waker
from stepwell.runtime.concurrency.tasks import wait_for_tasks
from stepwell.runtime.core import AppCore
from stepwell.runtime.dispatch.claim_reconciler import ClaimReconciler
from stepwell.runtime.dispatch.finish_retrier import FinishRetrier
from stepwell.runtime.dispatch.producers import Producers
from stepwell.runtime.execution.attempt import AttemptResult
from stepwell.runtime.execution.executor import Executor
from stepwell.runtime.isolation.isolated_attempt import IsolatedAttempt
from stepwell.runtime.isolation.process_pool import ProcessPool
from stepwell.runtime.node.resolver import Resolver
from stepwell.runtime.transactions.pool import TransactionPools
from stepwell.testing.outcomes import OUTCOMES, Attempted
from stepwell.testing.scheduling import Candidate

_CONNECTIONS = 3
_SECONDS_TO_STOP = 1


class JobRunner:
    def __init__(self, core: AppCore, connector: Connector, queues: Collection[str]) -> None:
        self._database = core.database
        self._registry = core.registry
        self._settings = settings = core.database.settings
        schema = core.database.schema
        self._node_id = secrets.randbits(63)
        self.pool = core.database.new_pool(connector, _CONNECTIONS, "the test's jobs")
        self._waker = Waker()
        self._executor = Executor(
            "test",
            Producers(dict.fromkeys(queues, 1), self._waker.wake),
            self._waker,
            core.registry,
            self.pool,
            self.pool,
            core.enqueuer,
            core.hooks,
            TransactionPools(connector, schema, settings.transaction_pool, settings.notify),
            on_settled=self._on_settled,
        )
        self._processes = ProcessPool(core, "test")
        self._executor.isolated_attempt = partial(IsolatedAttempt, self._processes)
        self._finish_retrier = FinishRetrier(self.pool, settings.notify, self._executor.hint)
        self._reconciler = ClaimReconciler(
            self._node_id, settings, self.pool, self._executor, asyncio.Lock()
        )

    async def run(self, jobs: Sequence[Candidate]) -> list[Attempted]:
        """Claims as many of the jobs as it can, runs them together, and commits their outcomes."""
        for job in jobs:
            if self._registry[job.worker].isolated:
                self._database.refuse_in_test_transaction(f'{job.worker}, with isolate="process",')
        claims = [claim for job in jobs for claim in await self._claim(job)]
        self._executor.take_slots(claims)
        self._executor.start(claims)
        results = [(claim, AttemptResult()) for claim in claims]
        for claim, result in results:
            self._executor.held[claim.id].result = result
        self._executor.flush_chunks()
        await self._settle()
        return [
            Attempted(job.id, job.worker, job.attempt, OUTCOMES[end.verdict], end.value, end.error)
            for job, end in results
        ]

    async def close(self) -> None:
        executor = self._executor
        executor.release_all()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_TO_STOP):
                    await self._settle()
            await wait_for_tasks([attempt.task for attempt in executor.in_slots], _SECONDS_TO_STOP)
        finally:
            self._finish_retrier.tasks.cancel()
            executor.dead_letters.tasks.cancel()
            await self._processes.end_all()
            await asyncio.gather(self.pool.close(), executor.transactions.close())

    async def _claim(self, job: Candidate) -> list[Claim]:
        claiming = exchange(
            claimant={
                "node": self._node_id,
                "token": secrets.randbits(63),
                "workers": self._registry.names,
                "prefixes": self._registry.prefixes,
            },
            queues=[],  # The caller has chosen the job, so no queue's controls apply.
            outcomes=[],
            free_slots={},
            requests=[job.claim_request()],
            wakeup_cursor=WakeupCursor(),
            horizon=0,
            notify=self._settings.notify,
        )
        return (await self.pool.run(claiming)).claims

    async def _settle(self) -> None:
        executor = self._executor
        while executor.held:
            while executor.ready:
                attempt = executor.ready.popleft()
                if attempt.job._transaction is not None and self._database.in_test_transaction:
                    # After a timeout its savepoint is still open, and would undo the outcome.
                    await asyncio.wait([attempt.task])
                attempt.release_slot()
                self._finish_retrier.take([attempt])
            await self._waker.wait(self._settings.poll)
            if not self._database.in_test_transaction:  # A worker may be using that connection.
                await self._reconciler.stop_lost()
        await executor.emptied()

    def _on_settled(self, job_id: int) -> None:
        self._database.wake_key(job_info.ended, job_id)
        self._waker.wake()


def publication(core: AppCore) -> Statement[int]:
    """Publishes the app's workers, as a node that starts now would."""
    return workers.publish(None, None, core.registry.definitions(core.registry.names))


@asynccontextmanager
async def open_runner(app: App, queues: Collection[str]) -> AsyncIterator[JobRunner]:
    core = core_of(app)
    async with core.connected(), AsyncExitStack() as stack:
        stack.enter_context(forks.guarded())
        await stack.enter_async_context(core.resources.held())
        runner = JobRunner(core, await core.database.checked(), queues)
        try:
            await runner.pool.run(publication(core))
            await Resolver(runner.pool, core.registry, core.enqueuer, poll=1).catch_up()
            yield runner
        finally:
            await runner.close()
            for flush in core.flushers:
                await flush()
