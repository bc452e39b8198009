"""The attempts that a node holds, and the slots that they take."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from stepwell.queue.lifecycle.claim import Claim
from stepwell.queue.lifecycle.finish import Verdict
from stepwell.runtime.chunks.gatherer import Gatherer
from stepwell.runtime.chunks.worker import ChunkWorker
from stepwell.runtime.client.enqueuer import Enqueuer
from stepwell.runtime.concurrency.service import Waker
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.execution import log_records
from stepwell.runtime.execution.attempt import Attempt, Owner
from stepwell.runtime.execution.dead_letters import DeadLetters
from stepwell.runtime.execution.job_database import job_database
from stepwell.runtime.execution.lingering import LingeringCall
from stepwell.runtime.hooks import Hooks
from stepwell.runtime.metrics.chart_recorder import ChartRecorder
from stepwell.runtime.registry import Registry
from stepwell.runtime.transactions.pool import TransactionPools
from stepwell.runtime.worker import Worker
from stepwell.telemetry import providers

_SECONDS_ALONE = 600  # Bounded, since the job may be waiting for another job.


class Slots(Protocol):
    """What the executor tells the part of the node that claims jobs."""

    def take_slot(self, queue: str) -> None: ...

    def free_slot(self, queue: str) -> None: ...

    def hint(self) -> None: ...

    def claim_again(self) -> None: ...


class Executor:
    isolated_attempt: Callable[[Claim, Worker[..., Any], Owner, LingeringCall | None], Attempt]
    """Makes an attempt in a child process. The executor's creator sets this before any start."""

    def __init__(
        self,
        name: str,
        slots: Slots,
        waker: Waker,
        registry: Registry,
        pool: Runner,
        job_pool: Runner,
        enqueuer: Enqueuer,
        hooks: Hooks,
        transactions: TransactionPools,
        on_settled: Callable[[int], None],
    ) -> None:
        """`waker` is woken whenever an outcome is ready or a slot is free."""
        self.name = name
        self.loop = asyncio.get_running_loop()
        self.pool = pool
        self.job_pool = job_pool
        """The pool for workers' calls, which may wait on a lock and must not starve services."""
        self.enqueuer = enqueuer
        self.hooks = hooks
        self.transactions = transactions
        self.dead_letters = DeadLetters(hooks, job_pool)
        self.chart_recorder = ChartRecorder(pool)
        self.held: dict[int, Attempt] = {}
        """The attempts whose outcome is not committed yet, by job id."""
        self.ready: deque[Attempt] = deque()
        """The attempts whose outcome is waiting for an exchange."""
        self.in_slots: set[Attempt] = set()
        self.suspect: Attempt | None = None
        self.draining = False
        self.is_paused: Callable[[], bool] = lambda: False
        """Whether the node takes no job for now. Unlike draining, a pause ends."""
        self.admit: Callable[[], bool] = lambda: True
        """Asked before each job starts. A job that it refuses is released."""
        self._alone_until = 0.0
        self._slots = slots
        self._waker = waker
        self._registry = registry
        self._context = contextvars.copy_context()
        self._context.run(job_database.set, enqueuer.database)
        self._gatherers: dict[Worker[..., Any], Gatherer] = {}
        self._running_on: dict[int, LingeringCall] = {}
        self._on_settled = on_settled
        self._emptied = Waker()
        log_records.install()

    @property
    def takes_jobs(self) -> bool:
        """Whether the node may claim jobs.

        A suspect that one more rescue would discard gets the node to itself, so that it is not
        discarded for what a newer job does.
        """
        if self.draining or self.is_paused():
            return False
        if self.suspect is None or self.suspect.outcome is not None:
            return True
        return self.loop.time() > self._alone_until

    def take_slots(self, claims: Sequence[Claim]) -> None:
        for claim in claims:
            self._slots.take_slot(claim.queue)

    def start(self, claims: Sequence[Claim]) -> None:
        """Start an attempt for each claim, in the slot that `take_slots` has taken for it."""
        observers = providers.look_up()
        alone = next((claim for claim in claims if claim.is_last_chance), None)
        for claim in claims:
            if earlier := self.held.get(claim.id):
                earlier.release()  # The job was rescued or retried, and this node claimed it again.
            worker = self._registry[claim.worker]
            gatherer = self._gatherer_of(worker) if isinstance(worker, ChunkWorker) else None
            call = self._running_on.get(claim.id)
            if worker.isolated:
                attempt = self.isolated_attempt(claim, worker, self, call)
            else:
                attempt = Attempt(claim, worker, self, gatherer, call)
            self.held[claim.id] = attempt
            self.in_slots.add(attempt)
            if claim.is_suspect:
                self.suspect = attempt
                self._alone_until = self.loop.time() + _SECONDS_ALONE if claim is alone else 0
            attempt.task = self.loop.create_task(attempt.run(observers))
            if gatherer is not None:
                gatherer.expect(attempt.job, attempt.task)
            takes_none = self.draining or self.is_paused()
            if takes_none or (alone is not None and claim is not alone) or not self.admit():
                attempt.release()

    def runs_on(self, job_id: int, call: LingeringCall) -> None:
        # A retry that is interrupted while it waits for the earlier call must not hide that call.
        if self._running_on.setdefault(job_id, call) is call:
            call.task.add_done_callback(lambda _: self._running_on.pop(job_id, None))

    def report(self, attempt: Attempt) -> None:
        self.ready.append(attempt)
        self._waker.wake()

    def free_slot(self, attempt: Attempt) -> None:
        self.in_slots.remove(attempt)
        self._slots.free_slot(attempt.claim.queue)
        self._waker.wake()
        if attempt is self.suspect:
            self.suspect = None
            self._slots.claim_again()

    def forget(self, attempt: Attempt, verdict: Verdict) -> None:
        if self.held.get(attempt.claim.id) is attempt:
            del self.held[attempt.claim.id]
        self._on_settled(attempt.claim.id)
        self.chart_recorder.count(attempt.claim, verdict)
        if verdict == "discarded":
            self.dead_letters.announce(attempt.claim)
        if not self.held:
            self._emptied.wake()

    def hint(self) -> None:
        self._slots.hint()

    def release_all(self) -> None:
        for attempt in list(self.held.values()):
            attempt.release()

    def flush_chunks(self) -> None:
        """Stop chunks from waiting for more jobs, since no more will be claimed."""
        for gatherer in self._gatherers.values():
            gatherer.flush()

    async def emptied(self) -> None:
        """Wait until every outcome has been committed, and every discard announced."""
        self.flush_chunks()
        while self.held:
            await self._emptied.wait()
        await self.dead_letters.announced()

    def _gatherer_of(self, worker: ChunkWorker[...]) -> Gatherer:
        if worker not in self._gatherers:
            self._gatherers[worker] = Gatherer(worker, self._context)
        return self._gatherers[worker]
