"""What a worker is handed."""

import asyncio
import dataclasses
import json
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol, TypeVar

import psycopg

from stepwell.errors import ClaimLost, InvalidInput, NotFound
from stepwell.queue.checks import Duration
from stepwell.queue.encryption.keyring import Keyring
from stepwell.queue.flows import signals, upstream
from stepwell.queue.flows.upstream import Upstream
from stepwell.queue.jobs.new_job import JobRef, NewJob, require_job
from stepwell.queue.jobs.returns import Wait
from stepwell.queue.lifecycle import checkpoints, enqueue
from stepwell.queue.lifecycle.claim import Claim
from stepwell.queue.limits import queue_limits
from stepwell.runtime.client.blocking import blocking
from stepwell.runtime.client.enqueuer import Enqueuer
from stepwell.runtime.connections.job_transaction import OwnTransaction, TransactionPools
from stepwell.runtime.connections.pool import Runner

T = TypeVar("T")


class Host(Protocol):
    """What a job needs of the node that runs it."""

    loop: asyncio.AbstractEventLoop
    job_pool: Runner
    enqueuer: Enqueuer
    transactions: TransactionPools


class AttachedCall(NamedTuple):
    function: str
    payload: Any
    on_commit: Callable[[Any], None] | None


class Job:
    """One attempt at a job. In a plain `def` worker, use the methods that end in `_sync`."""

    __slots__ = (
        "_checkpoint",
        "_claim",
        "_host",
        "_keyring",
        "_once",
        "_transaction",
        "attachment",
        "interrupted",
    )

    def __init__(self, claim: Claim, host: Host) -> None:
        self._claim = claim
        self._host = host
        self._once = 0
        self._checkpoint: str | None = None
        self._keyring: Keyring | None = None
        """Set if the job is encrypted."""
        self._transaction: OwnTransaction | None = None
        self.attachment: AttachedCall | None = None
        self.interrupted = False
        """True once this attempt no longer counts. A thread cannot be cancelled, but can look."""

    @property
    def id(self) -> int:
        return self._claim.id

    @property
    def worker(self) -> str:
        return self._claim.worker

    @property
    def queue(self) -> str:
        return self._claim.queue

    @property
    def partition(self) -> str | None:
        return self._claim.partition

    @property
    def weight(self) -> int:
        return self._claim.weight

    @property
    def attempt(self) -> int:
        """From 1. A snooze or a shutdown gives the number back; a failure or a rescue does not."""
        return self._claim.attempt

    @property
    def is_last_attempt(self) -> bool:
        """Whether a failure now discards the job."""
        return self._claim.attempts_left <= 1

    @property
    def waited(self) -> float:
        """The seconds from when the job fell due until it was claimed."""
        return self._claim.waited

    @property
    def born_claimed(self) -> bool:
        """Whether this node claimed the job in the commit that enqueued it, as a successor."""
        return self._claim.born_claimed

    @property
    def tags(self) -> list[str]:
        return list(self._claim.tags or ())

    @property
    def traceparent(self) -> str | None:
        """The context of the span that enqueued the job, if that was traced."""
        return self._claim.trace

    @property
    def args(self) -> dict[str, Any]:
        """The arguments as they are stored: plain JSON values."""
        return dict(json.loads(self._claim.args or "{}"))

    @property
    def meta(self) -> dict[str, Any]:
        return dict(json.loads(self._claim.meta or "{}"))

    @property
    def due_at(self) -> datetime | None:
        """The tick that a cron job is for, however late it runs."""
        due = self._claim.due_at
        return None if due is None else datetime.fromisoformat(due).astimezone(UTC)

    @property
    def checkpoint(self) -> Any:
        """What this or an earlier attempt last saved, or None."""
        return json.loads(self._checkpoint or "null")

    async def save_checkpoint(self, value: Any) -> None:
        """Store a JSON value for later attempts. It commits now, apart from `transaction()`."""
        self._checkpoint = await self._save("checkpoint", value)

    async def set_progress(self, value: Any) -> None:
        """Show a small JSON value as the job's `progress`. Each call is a write."""
        await self._save("progress", value)

    async def correct_weight(self, weight: int) -> None:
        """Replace what this attempt took from its queue's rates with its real cost."""
        correction = queue_limits.correct_weight(self._claim, weight, self._host.enqueuer.notify)
        # Noted first: if the reply is lost, a second call must not give the difference back twice.
        self._claim = self._claim._replace(weight=weight)
        if not await self._host.job_pool.run(correction):
            raise self._lost()

    async def transaction(self) -> psycopg.AsyncConnection[Any]:
        """A connection whose writes commit with this job's success, and otherwise never.

        The first call waits for one of the node's `transaction_pool` connections, through an
        outage too.
        """
        return await self._own_transaction().connection()

    def transaction_sync(self) -> psycopg.Connection[Any]:
        if self._is_on_node_loop():
            raise _would_block("transaction")
        return self._own_transaction().connection_sync()

    async def enqueue_once(self, job: NewJob) -> JobRef:
        """Enqueue and commit now, unless an earlier attempt got this far.

        Calls are told apart by their order in the worker. A repeat gives the first one's id.
        """
        position, self._once = self._once, self._once + 1
        enqueuer = self._host.enqueuer
        with enqueuer.sending([require_job(job)], hint=True, parent_id=self.id) as send:
            (spec,) = send.specs
            once = enqueue.insert_once(self.id, self._claim.token, position, spec, enqueuer.notify)
            if (ref := await self._host.job_pool.run(once)) is None:
                raise self._lost()
            send.inserted([ref.id])
        return ref

    async def signal(self, name: str, *, timeout: Duration) -> signals.Signal | Wait:
        """The signal, if it has been sent or the time is up. Otherwise a `Wait`, to be returned.

        The job then holds no slot, and its worker is called again when there is an answer. The
        timeout counts from the job's first asking, and every later attempt gets the same answer.
        """
        if (
            answer := await self._host.job_pool.run(signals.ask(self._claim, name, timeout))
        ) is None:
            raise self._lost()
        if self._keyring and isinstance(answer, signals.Signal):
            return dataclasses.replace(answer, payload=self._keyring.reveal(answer.payload))
        return answer

    async def upstream(self) -> list[Upstream]:
        """The jobs that this one waited for in its workflow, in the order that they were added."""
        jobs: list[Upstream] = []
        while True:
            page = await self._host.job_pool.run(
                upstream.page(self.id, jobs[-1].id if jobs else 0, self._keyring)
            )
            jobs += page
            if len(page) < upstream.PAGE:
                return jobs

    async def result_of(self, name: str) -> Any:
        """The result of any completed job of this one's workflow. Raises `NotFound`."""
        for job in await self._host.job_pool.run(upstream.named(self.id, name, self._keyring)):
            if job.state == "completed":
                return job.result
        raise NotFound(f'job {self.id} is in no workflow with a completed job named "{name}"')

    def attach(
        self, function: str, payload: Any, on_commit: Callable[[Any], None] | None = None
    ) -> None:
        """Have an SQL function in stepwell's schema called in the commit that completes this job.

        It is called once for a whole group, so it costs far less than `transaction()`. It takes a
        `jsonb` object of payloads by job id. It returns null, or a `jsonb` object with any of
        `refused`, the ids of jobs to cancel instead; `replies` by job id, each for that job's
        `on_commit`; and `jobs` to enqueue, whichever are refused, such as
        `[{"worker": "receipt", "args": "{}"}]`.
        """
        self.attachment = AttachedCall(function, payload, on_commit)

    def block_on(self, call: Coroutine[Any, Any, T]) -> T:
        """From a plain worker's thread, run a coroutine on the node's event loop."""
        if self._is_on_node_loop():
            call.close()
            raise _would_block(getattr(call, "__name__", "block_on"))
        return asyncio.run_coroutine_threadsafe(call, self._host.loop).result()

    save_checkpoint_sync = blocking(save_checkpoint, via=block_on)
    set_progress_sync = blocking(set_progress, via=block_on)
    correct_weight_sync = blocking(correct_weight, via=block_on)
    enqueue_once_sync = blocking(enqueue_once, via=block_on)
    signal_sync = blocking(signal, via=block_on)
    upstream_sync = blocking(upstream, via=block_on)
    result_of_sync = blocking(result_of, via=block_on)

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.worker} attempt {self.attempt}>"

    async def _save(self, slot: checkpoints.Slot, value: Any) -> str:
        encoded = checkpoints.encode(slot, value)
        keyring = self._keyring if slot == "checkpoint" else None
        stored = keyring.encrypt(encoded) if keyring else encoded
        if not await self._host.job_pool.run(checkpoints.save(self._claim, slot, stored)):
            raise self._lost()
        return encoded

    def _own_transaction(self) -> OwnTransaction:
        if self.interrupted:
            raise self._lost()
        if self._transaction is None:
            self._transaction = OwnTransaction(self._host.transactions)
        return self._transaction

    def _is_on_node_loop(self) -> bool:
        try:
            return asyncio.get_running_loop() is self._host.loop
        except RuntimeError:
            return False

    def _lost(self) -> ClaimLost:
        return ClaimLost(f"job {self.id} was cancelled, timed out or passed to another node")


def _would_block(method: str) -> InvalidInput:
    return InvalidInput(f"{method}_sync would block the event loop: await {method}() instead")
