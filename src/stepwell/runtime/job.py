"""The `Job` object that a worker receives as its first argument."""

import asyncio
import dataclasses
import json
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import psycopg

from stepwell.errors import ClaimLost, InvalidInput, NotFound
from stepwell.queue.checks import Duration
from stepwell.queue.db.statement import Statement
from stepwell.queue.encryption.keyring import Keyring
from stepwell.queue.flows import signals, upstream
from stepwell.queue.flows.upstream import Upstream
from stepwell.queue.jobs.new_job import JobRef, NewJob, require_job
from stepwell.queue.jobs.returns import Next, Wait
from stepwell.queue.lifecycle import checkpoints, enqueue
from stepwell.queue.lifecycle.claim import Claim
from stepwell.queue.lifecycle.once import Calls
from stepwell.queue.limits import queue_limits
from stepwell.runtime.client.blocking import blocking
from stepwell.runtime.client.enqueuer import Enqueuer
from stepwell.runtime.concurrency import forks
from stepwell.runtime.connections import orms
from stepwell.runtime.connections.encoding_pace import time_to_encode
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.transactions.job_transaction import JobTransaction, Method
from stepwell.runtime.transactions.kinds import new_transaction
from stepwell.runtime.transactions.pool import TransactionPools

T = TypeVar("T")
A = TypeVar("A", bound=orms.SqlAlchemyAsyncSession)
S = TypeVar("S", bound=orms.SqlAlchemySession)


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
        "_fork_depth",
        "_host",
        "_keeps_writes",
        "_keyring",
        "_once",
        "_returned",
        "_transaction",
        "_unless_completed",
        "attachment",
        "interrupted",
        "timeout",
    )

    def __init__(self, claim: Claim, host: Host) -> None:
        self._claim = claim
        self._host = host
        self._fork_depth = forks.depth
        self._once: Calls | None = None
        self._returned = False
        self._checkpoint: str | None = None
        self._keyring: Keyring | None = None
        """Set if the job is encrypted."""
        self._transaction: JobTransaction | None = None
        self._keeps_writes = True
        """If false, the transaction is rolled back even though the job completes."""
        self._unless_completed: Callable[[], None] | None = None
        """Called once the attempt's outcome is known, unless that has completed the job."""
        self.attachment: AttachedCall | None = None
        self.interrupted = False
        """True once this attempt no longer counts, such as after a cancel or a timeout.

        A thread cannot be cancelled, so a plain worker that runs for long should check this flag.
        """
        self.timeout = claim.timeout
        """The seconds that this attempt may take, or None if there is no limit."""

    @property
    def id(self) -> int:
        """The job's id, which is the same in every attempt."""
        return self._claim.id

    @property
    def worker(self) -> str:
        """The worker name that the job was enqueued with."""
        return self._claim.worker

    @property
    def queue(self) -> str:
        """The name of the job's queue."""
        return self._claim.queue

    @property
    def partition(self) -> str | None:
        """The job's partition, such as a tenant, or None if it has none."""
        return self._claim.partition

    @property
    def weight(self) -> int:
        """How much this attempt took from its queue's rate limits. See `correct_weight`."""
        return self._claim.weight

    @property
    def attempt(self) -> int:
        """The number of this attempt, from 1.

        A failure or a rescue uses up a number. After a snooze or a shutdown, the next attempt has
        the same number.
        """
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
        """The tags that the job was enqueued with."""
        return list(self._claim.tags or ())

    @property
    def traceparent(self) -> str | None:
        """The trace context of the span that enqueued the job, or None if there was no span."""
        return self._claim.trace

    @property
    def args(self) -> dict[str, Any]:
        """The job's arguments as plain JSON values, not converted to the parameters' types."""
        return dict(json.loads(self._claim.args or "{}"))

    @property
    def meta(self) -> dict[str, Any]:
        """The JSON object from the job's `meta` option or from `set_meta`, or an empty dict."""
        return dict(json.loads(self._claim.meta or "{}"))

    @property
    def due_at(self) -> datetime | None:
        """The tick that a cron job is for, however late it runs. None for any other job."""
        due = self._claim.due_at
        return None if due is None else datetime.fromisoformat(due).astimezone(UTC)

    @property
    def checkpoint(self) -> Any:
        """The value that this or an earlier attempt last gave to `save_checkpoint`, or None."""
        return json.loads(self._checkpoint or "null")

    async def save_checkpoint(self, value: Any) -> None:
        """Store a JSON value for later attempts. It commits at once, outside `transaction()`."""
        self._checkpoint = await self._save("checkpoint", value)

    async def set_progress(self, value: Any) -> None:
        """Show a small JSON value as the job's `progress`. Each call is a write."""
        await self._save("progress", value)

    async def set_meta(self, meta: dict[str, Any]) -> None:
        """Replace the job's `meta`, for its readers and its later attempts. It commits at once."""
        if not isinstance(meta, dict):
            raise InvalidInput(f"meta must be a dict, not {type(meta).__name__}")
        saved = await self._save("meta", meta)
        self._claim = self._claim._replace(meta=saved)

    async def correct_weight(self, weight: int) -> None:
        """Replace what this attempt took from its queue's rates with its real cost."""
        correction = queue_limits.correct_weight(self._claim, weight, self._host.enqueuer.notify)
        # Record the weight first: if the reply is lost, a second call must not refund the
        # difference twice.
        self._claim = self._claim._replace(weight=weight)
        if not await self._run(correction):
            raise self._lost()

    async def transaction(self) -> psycopg.AsyncConnection[Any]:
        """Return a connection whose writes commit only if this job completes, in the same commit.

        The first call waits for one of the node's `transaction_pool` connections. It raises if for
        30 s no other job has given one back, or the database cannot be reached.
        """
        beginning = self._own_transaction("transaction").handle()
        return cast("psycopg.AsyncConnection[Any]", await self._on_node_loop(beginning))

    def transaction_sync(self) -> psycopg.Connection[Any]:
        """The blocking form of `transaction`, for a plain `def` worker."""
        if self._is_on_node_loop():
            raise _would_block("transaction")
        conn: psycopg.Connection[Any] = self._own_transaction("transaction_sync").handle_sync()
        return conn

    async def session(self, maker: Callable[[], A], /) -> A:
        """Return a SQLAlchemy session whose writes commit with this job's outcome, exactly once.

        `maker` is an `async_sessionmaker` on stepwell's database. Pending objects are flushed when
        the worker returns, and the session's own `commit()` only releases a savepoint.
        """
        if not self._is_on_node_loop() and self._fork_depth == forks.depth:
            raise InvalidInput(
                "session() works only on the node's event loop, which ends the transaction: in a "
                "plain worker, use session_sync()"
            )
        return cast("A", await self._own_transaction("session", maker).handle())

    def session_sync(self, maker: Callable[[], S], /) -> S:
        """The blocking form of `session`, for a plain `def` worker and a `sessionmaker`."""
        if self._is_on_node_loop():
            raise _would_block("session")
        return cast("S", self._own_transaction("session_sync", maker).handle_sync())

    def atomic(self, using: str = "default") -> AbstractContextManager[None]:
        """Have Django's ORM write in this job's transaction, from now until the attempt ends.

        It is for a plain `def` worker. The writes commit with the job's outcome, exactly once.
        The result need not be used. A `with` block on it is a savepoint in that transaction.
        """
        self._own_transaction("atomic", using).handle_sync()
        return orms.django_savepoint(using)

    async def enqueue_once(self, job: NewJob) -> JobRef:
        """Enqueue a job and commit now, unless an earlier attempt already made this call.

        A call repeats an earlier one for the same worker if it has the same arguments, or the same
        place among the calls made at this checkpoint. It returns the id of the earlier call's job.
        """
        enqueuer = self._host.enqueuer
        # Resolved first, so that the call's digest is keyed if the job's worker is encrypted.
        resolving = enqueuer.resolve_on(self._host.job_pool, [require_job(job)])
        jobs = await self._on_node_loop(resolving)
        self._once = self._once or Calls()
        call = self._once.add(jobs[0], self._checkpoint, self._keyring)
        with enqueuer.sending(jobs, hint=True, parent_id=self.id) as send:
            (spec,) = send.specs
            once = enqueue.insert_once(self.id, self._claim.token, call, spec, enqueuer.notify)
            if (ref := await self._run(once)) is None:
                raise self._lost()
            send.inserted([ref.id])
        return ref

    async def signal(self, name: str, *, timeout: Duration) -> signals.Signal | Wait:
        """Return the `Signal` if it has been sent or the timeout has passed, or else a `Wait`.

        The worker should return the `Wait`. The job then holds no slot, and its worker is called
        again when the signal is sent or the timeout passes. The timeout counts from the job's first
        call, and every later attempt gets the same answer.
        """
        if (answer := await self._run(signals.ask(self._claim, name, timeout))) is None:
            raise self._lost()
        if self._keyring and isinstance(answer, signals.Signal):
            return dataclasses.replace(answer, payload=self._keyring.reveal(answer.payload))
        return answer

    async def upstream(self) -> list[Upstream]:
        """Return the jobs that this job waited for, in the order in which they were given.

        Those are its dependencies in a workflow, or the jobs of the `Next` whose `then=` it is.
        """
        read = upstream.in_workflow if self._claim.in_workflow else upstream.in_join
        return await read(self._run, self.id, self._keyring)

    async def result_of(self, name: str) -> Any:
        """Return the result of the completed job called `name` in this job's workflow.

        Raises `NotFound` if there is no such job.
        """
        for job in await upstream.named_job(self._run, self.id, name, self._keyring):
            if job.state == "completed":
                return job.result
        raise NotFound(f'job {self.id} is in no workflow with a completed job named "{name}"')

    def attach(
        self, function: str, payload: Any, on_commit: Callable[[Any], None] | None = None
    ) -> None:
        """Have an SQL function in stepwell's schema called in the commit that completes this job.

        The function is called once for a whole group of jobs, so it costs far less than
        `transaction()`. It takes a `jsonb` object of payloads by job id, and returns null or a
        `jsonb` object with any of these keys:

        - `refused`: the ids of jobs to cancel instead of completing.
        - `replies`: values by job id, each of which is passed to that job's `on_commit`.
        - `jobs`: jobs to enqueue, no matter which jobs are refused, such as
          `[{"worker": "receipt", "args": "{}"}]`.
        """
        self.attachment = AttachedCall(function, payload, on_commit)

    def block_on(self, call: Coroutine[Any, Any, T]) -> T:
        """From a plain worker's thread, run a coroutine on the node's event loop."""
        if self._is_on_node_loop():
            call.close()
            raise _would_block(getattr(call, "__name__", "block_on"))
        return self._submit(call).result()

    save_checkpoint_sync = blocking(save_checkpoint, via=block_on)
    set_progress_sync = blocking(set_progress, via=block_on)
    set_meta_sync = blocking(set_meta, via=block_on)
    correct_weight_sync = blocking(correct_weight, via=block_on)
    enqueue_once_sync = blocking(enqueue_once, via=block_on)
    signal_sync = blocking(signal, via=block_on)
    upstream_sync = blocking(upstream, via=block_on)
    result_of_sync = blocking(result_of, via=block_on)

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.worker} attempt {self.attempt}>"

    async def _save(self, slot: checkpoints.Slot, value: Any) -> str:
        keyring = self._keyring if slot == "checkpoint" else None
        async with time_to_encode(value) or nullcontext():
            encoded = checkpoints.encode(slot, value)
            stored = keyring.encrypt(encoded) if keyring else encoded
        if not await self._run(checkpoints.save(self._claim, slot, stored)):
            raise self._lost()
        return encoded

    async def _resolve_successors(self, returned: Next) -> Next:
        return await self._host.enqueuer.resolve_successors(self._host.job_pool, returned)

    async def _run(self, statement: Statement[T]) -> T:
        return await self._on_node_loop(self._host.job_pool.run(statement))

    async def _on_node_loop(self, call: Coroutine[Any, Any, T]) -> T:
        """Await a call on the node's loop, even if a plain worker is running a loop of its own."""
        if self._is_on_node_loop():
            return await call
        return await asyncio.wrap_future(self._submit(call))

    def _submit(self, call: Coroutine[Any, Any, T]) -> Future[T]:
        if self._fork_depth != forks.depth:
            call.close()
            raise self._forked()
        return asyncio.run_coroutine_threadsafe(call, self._host.loop)

    def _own_transaction(self, method: Method, source: object = None) -> JobTransaction:
        if self._fork_depth != forks.depth:
            raise self._forked()
        if self._transaction is None:
            host = self._host
            self._transaction = new_transaction(method, source, host.transactions, host.job_pool)
        self._transaction.require_begun_with(method, source)
        # Checked last: an attempt that ends from now on finds the transaction, and ends it too.
        if self.interrupted:
            raise self._lost()
        if self._returned:
            raise ClaimLost(f"the attempt at job {self.id} has ended, and so has its transaction")
        return self._transaction

    def _is_on_node_loop(self) -> bool:
        try:
            return asyncio.get_running_loop() is self._host.loop and self._fork_depth == forks.depth
        except RuntimeError:
            return False

    def _forked(self) -> InvalidInput:
        return InvalidInput(
            f"job {self.id} cannot be used in a process that its worker forked: "
            "send the value to the worker, and make the call there"
        )

    def _lost(self) -> ClaimLost:
        return ClaimLost(f"job {self.id} was cancelled, timed out or passed to another node")


def _would_block(method: str) -> InvalidInput:
    return InvalidInput(f"{method}_sync would block the event loop: await {method}() instead")
