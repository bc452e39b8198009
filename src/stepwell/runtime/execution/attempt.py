"""One attempt at one job, from calling its worker to learning that its outcome was committed."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from stepwell.errors import ClaimLost
from stepwell.queue.db.connection import is_transient
from stepwell.queue.encryption import envelope
from stepwell.queue.encryption.keyring import MissingKey
from stepwell.queue.jobs.returns import Cancel, Next, Snooze
from stepwell.queue.lifecycle.claim import Claim, bulky_values
from stepwell.queue.lifecycle.finish import Finished, Outcome, Verdict
from stepwell.runtime.chunks.gatherer import Gatherer
from stepwell.runtime.connections.encoding_pace import time_to_encode
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.execution import decryption, outcomes, repeats
from stepwell.runtime.execution.attempt_span import placement_of
from stepwell.runtime.execution.job_database import job_database
from stepwell.runtime.execution.lingering import SECONDS_TO_UNWIND, LingeringCall
from stepwell.runtime.execution.log_records import current_claim
from stepwell.runtime.hooks import Hooks
from stepwell.runtime.job import Host
from stepwell.runtime.transactions.job_transaction import JobTransaction
from stepwell.runtime.worker import Worker
from stepwell.telemetry import jobs as telemetry
from stepwell.telemetry import providers
from stepwell.telemetry.waits import DatabaseClock

logger = logging.getLogger("stepwell")


class Owner(Host, Protocol):
    name: str
    pool: Runner
    hooks: Hooks

    def report(self, attempt: "Attempt") -> None:
        """Queue the attempt's outcome to be committed."""

    def free_slot(self, attempt: "Attempt") -> None:
        """Free the slot that the attempt held."""

    def forget(self, attempt: "Attempt", verdict: Verdict) -> None:
        """Drop an attempt whose outcome has been committed, or whose claim is lost."""

    def hint(self) -> None:
        """Note that jobs may have been enqueued outside an exchange."""

    def runs_on(self, job_id: int, call: LingeringCall) -> None:
        """Note that a job's worker is still running after an interruption."""


@dataclass(slots=True)
class AttemptResult:
    """How an attempt ended, with the original value or exception instead of its stored form."""

    value: Any = None
    error: BaseException | None = None
    verdict: Verdict = "lost"


class Attempt:
    """One attempt at a job.

    An attempt has exactly one outcome: the worker's, or that of the first interruption, such as a
    timeout or a release.
    """

    __slots__ = (
        "_committing",
        "_earlier",
        "_gatherer",
        "_holds",
        "_on_commit",
        "_owner",
        "_running",
        "_stuck",
        "_timer",
        "_trace",
        "_worker",
        "claim",
        "job",
        "outcome",
        "result",
        "task",
    )
    task: asyncio.Task[None]

    def __init__(
        self,
        claim: Claim,
        worker: Worker[..., Any],
        owner: Owner,
        gatherer: Gatherer | None = None,
        earlier: LingeringCall | None = None,
    ) -> None:
        """`earlier` is an interrupted call for the same job, if it has yet to end."""
        self.claim = claim
        self.job = worker.job_type(claim, owner)
        self.job.timeout = claim.timeout or worker.timeout
        self.outcome: Outcome | None = None
        self.result: AttemptResult | None = None
        """The attempt fills this in if a caller has set it.

        A node leaves it as None, since a stored error keeps the worker's frames alive.
        """
        self._worker = worker
        self._owner = owner
        self._gatherer = gatherer
        self._earlier = earlier
        self._on_commit: Callable[[Any], None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._trace: telemetry.Processing | None = None
        self._running = self._committing = self._stuck = False
        # The slot is freed after two calls of `release_slot`: one when the worker has returned, and
        # one when the outcome is sent to be committed.
        self._holds = 2

    async def run(self, observers: providers.Observers) -> None:
        providers.pinned.set(observers)
        job_database.set(self._owner.enqueuer.database)
        try:
            if self.outcome is None:
                ending = await self._work(traced=observers != providers.NOBODY)
                if (transaction := self.job._transaction) is not None:
                    await self._end_transaction(transaction, ending)
                elif isinstance(ending, Outcome):
                    self._conclude(ending)
        finally:
            if self._stuck:
                telemetry.count_stuck(self.claim.queue, -1)
            self.release_slot()

    def release(self) -> None:
        """Put the job back without spending an attempt. This has no effect if the claim is lost."""
        if self.outcome is None and not self._committing:
            self._interrupt(Outcome(self.claim.id, self.claim.token, "released"))

    def release_slot(self) -> None:
        self._holds -= 1
        if self._holds == 0:
            self._owner.free_slot(self)

    def fail_instead(self, error: BaseException) -> None:
        """Replace the outcome with a failure, because the database will always refuse it."""
        self.outcome = self._failure(error)

    def settle(self, finished: Finished) -> None:
        assert self.outcome is not None
        verdict: Verdict = finished.verdict(self.outcome)
        if self.result is not None:
            self.result.verdict = verdict
        if verdict != "completed" and self.job._unless_completed is not None:
            self.job._unless_completed()
        self._owner.forget(self, verdict)
        if self._trace is not None:
            failed = verdict in ("retry", "discarded", "rescued")
            error = self.outcome.error if failed else None
            self._trace.close(verdict, error["type"] if error else None)
        if verdict == "completed" and self._on_commit is not None:
            try:
                self._on_commit(finished.replies.get(str(self.claim.id)))
            except BaseException:  # The callback runs in the dispatcher, which must not fail.
                logger.exception("the on_commit of job %d failed", self.claim.id)

    async def _work(self, traced: bool) -> Outcome | BaseException | None:
        """Call the worker and return its outcome, or None if the attempt was interrupted.

        An error is returned as it is if the job's transaction must say whose fault it was.
        """
        claim, called = self.claim, False
        self._running = True
        current_claim.set(claim)
        try:
            clock = DatabaseClock(claim.started_at, time.time_ns()) if traced else None
            if self._earlier is not None and (put_back := await self._earlier.hold_back(claim)):
                return put_back
            arguments = self._decode(await self._read_arguments())
            if clock is not None:
                await self._begin_trace(arguments, clock)
            called = True
            return await self._call(arguments)
        except BaseException as error:
            # Includes SystemExit and CancelledError: a job must not stop the node.
            if asyncio.current_task(self._owner.loop) is not self.task:
                raise  # The task is being garbage-collected after its loop has closed.
            if self.outcome is None:
                if traced and self._trace is None:
                    placement = telemetry.Placement(self._worker.name)
                    self._trace = telemetry.Processing(claim, self._owner.name, placement)
                if not called and (is_transient(error) or isinstance(error, ClaimLost)):
                    return Outcome(claim.id, claim.token, "released", delay=1)
                if self.job._transaction is not None and self.job._transaction.is_troubled:
                    return error
                return self._failure(error)
        finally:
            self._running, self.job._returned = False, True
            # The outcome has the attachment's payload by now, and its `on_commit` may form a
            # reference cycle through the job.
            self.job.attachment = None
            self._cancel_timer()
            if self._trace is not None:
                self._trace.leave()
        return None

    async def _read_arguments(self) -> str:
        job = self.job
        if not (args := self.claim.args):
            if (values := await self._owner.pool.run(bulky_values(self.claim))) is None:
                raise ClaimLost(f"job {self.claim.id} was taken away before it started")
            args, job._checkpoint = values
            job._claim = self.claim._replace(args=args)
        saved = job._checkpoint or ""
        if self._worker.encrypted or envelope.sealed_in(args) or envelope.sealed_in(saved):
            return decryption.decrypt(job, args, self._owner.enqueuer.keyring)
        return args

    def _decode(self, args: str) -> dict[str, Any]:
        return self._worker.arguments.decode(args)

    async def _call(self, arguments: dict[str, Any]) -> Outcome | None:
        value = await self._owner.hooks.running(self.job, self._timed_call(arguments))
        if self.result is not None and self.outcome is None:
            self.result.value = value
        transaction = self.job._transaction
        commits = self.job._keeps_writes and not isinstance(value, Snooze | Cancel)
        if transaction and self.outcome is None and commits:
            await transaction.flush()
        if isinstance(value, Next) and self.outcome is None:
            value = await self.job._resolve_successors(value)
        self._cancel_timer()  # The worker has returned, so the wait below is not its time.
        if (turn := time_to_encode(value.result if isinstance(value, Next) else value)) is None:
            return self._success(value)
        async with turn:
            return self._success(value)

    def _success(self, value: Any) -> Outcome | None:
        if self.outcome is not None:
            return None
        if (attached := self.job.attachment) is not None:
            self._on_commit = attached.on_commit
        return outcomes.returned(
            self.claim, value, attached, self._traceparent(), self.job._keyring
        )

    def _traceparent(self) -> str | None:
        return None if self._trace is None else self._trace.trace

    async def _begin_trace(self, arguments: dict[str, Any], clock: DatabaseClock) -> None:
        placement = await placement_of(self._worker, self.claim, arguments, clock)
        self._trace = telemetry.Processing(self.claim, self._owner.name, placement)
        self._trace.record_wait(clock)
        self._trace.enter()

    async def _end_transaction(
        self, transaction: JobTransaction, ending: Outcome | BaseException | None
    ) -> None:
        success = ending if isinstance(ending, Outcome) and ending.kind == "completed" else None
        if not self.job._keeps_writes:
            success = None
        self._committing = True
        finished = None
        try:
            finished = await transaction.end(success)
        except (Exception, asyncio.CancelledError) as error:  # A worker can cancel its own task.
            if success is not None:
                ending = error
        if (failed := transaction.callback_error) is not None:
            logger.error(
                "a callback failed after the transaction of job %d (%s), with a %s",
                *(self.claim.id, self.claim.worker, type(failed).__name__),
                exc_info=None if self.job._keyring else failed,  # It may quote encrypted values.
            )
        if ending is None:
            return
        if isinstance(ending, BaseException):
            blame, cause = transaction.trouble.blame(ending)
            repeat = await repeats.repeat(self.claim, blame, cause, self._owner.pool)
            self._conclude(repeat or self._failure(cause))
        elif finished is None or finished.verdict(ending) == "cancelled":
            # If the job's attachment was refused, its writes were rolled back. The outcome goes to
            # an exchange, where the attachment is refused again.
            self._conclude(ending)
        elif finished.verdict(ending) == "recorded":
            # Any outcome makes the exchange apply the record, and this is the smallest.
            self._conclude(Outcome(self.claim.id, self.claim.token, "released"))
        elif finished.verdict(ending) == "lost":
            self._conclude(outcomes.ended_by_itself(self.claim))
        else:
            self._take_committed(ending, finished)

    def _take_committed(self, outcome: Outcome, finished: Finished) -> None:
        self.outcome = outcome
        self.settle(finished)
        self.release_slot()
        self._owner.hint()

    def _failure(self, error: BaseException) -> Outcome:
        if self.result is not None:
            self.result.error = error
        if isinstance(error, MissingKey):
            return decryption.postponed(self.claim, error)
        return outcomes.raised(self.claim, error, self._worker, self.job._keyring)

    def _conclude(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self._owner.report(self)

    def _timed_call(self, arguments: dict[str, Any]) -> Callable[[], Awaitable[Any]]:
        if self._gatherer is None:
            self._set_timer()
            return partial(self._worker.body.call, self.job, **arguments)
        self._set_timer(self._gatherer.wait)  # The timer restarts when the job's chunk starts.
        return partial(self._gatherer.join, self.job, arguments, self._set_timer)

    def _set_timer(self, extra: float = 0) -> None:
        if (timeout := self.claim.timeout or self._worker.timeout) is not None:
            self._cancel_timer()
            self._timer = self._owner.loop.call_later(timeout + extra, self._time_out, timeout)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _time_out(self, timeout: float) -> None:
        if self.outcome is None:
            error = TimeoutError(f"the job was still running after its timeout of {timeout:g} s")
            self._interrupt(self._failure(error))

    def _interrupt(self, outcome: Outcome) -> None:
        self.job.interrupted = True
        self._conclude(outcome)
        if self._running:
            if self._trace is not None:
                self._trace.leave()
            chunk = self._gatherer and self._gatherer.call_of(self.job)
            deadline = None if self._timer is None else self._timer.when()
            call = LingeringCall(chunk or self.task, self.claim, outcome, deadline)
            self._owner.runs_on(self.claim.id, call)
            self.task.cancel()
            self._owner.loop.call_later(SECONDS_TO_UNWIND, self._check_stuck)

    def _check_stuck(self) -> None:
        if self._running:
            self._stuck = True
            telemetry.count_stuck(self.claim.queue, +1)
            logger.warning(
                "job %d (%s) was told to stop but runs on, and holds a slot until it returns",
                self.claim.id,
                self.claim.worker,
            )
            if self.job._transaction is not None:
                self.job._transaction.abandon()
