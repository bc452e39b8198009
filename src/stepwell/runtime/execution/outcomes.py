"""Turning what a worker returned or raised into an outcome."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import CoroutineType
from typing import Any

from stepwell.errors import ClaimLost, InvalidInput, ResultNotStored, StepwellError
from stepwell.queue import checks, json_text
from stepwell.queue.encryption.keyring import Keyring
from stepwell.queue.flows.graph import Grow, Workflow
from stepwell.queue.jobs import job_error
from stepwell.queue.jobs.new_job import NewJob
from stepwell.queue.jobs.returns import Cancel, Next, Snooze, Wait
from stepwell.queue.lifecycle.claim import Claim
from stepwell.queue.lifecycle.enqueue import spec_of
from stepwell.queue.lifecycle.finish import Outcome
from stepwell.runtime.execution.log_records import log_failure, logger
from stepwell.runtime.job import AttachedCall
from stepwell.runtime.worker import Worker, default_backoff


@dataclass(frozen=True, slots=True)
class CancelFor(Cancel):
    """A `Cancel` that stores, beside its reason, the traceback of the error that led to it."""

    error: BaseException = field(kw_only=True)


@dataclass(frozen=True, slots=True)
class CancelAs(Cancel):
    """A `Cancel` whose reason is stored as an error of this type."""

    error_type: str = field(kw_only=True)


@dataclass(frozen=True, slots=True)
class SnoozeFor(Snooze):
    """A `Snooze` that says what it waits for, which names the span of the wait."""

    what: str = field(kw_only=True)


@dataclass(frozen=True, slots=True)
class WaitFor(Wait):
    """A `Wait` that says what its signal stands for, which names the span of the wait."""

    what: str = field(kw_only=True)


def returned(
    claim: Claim,
    value: object,
    attached: AttachedCall | None,
    trace: str | None,
    keyring: Keyring | None = None,
) -> Outcome:
    details: dict[str, Any] = {}
    match value:
        case None:
            pass
        case Snooze(delay):
            details["delay"] = checks.seconds("delay", delay)
            if isinstance(value, Wait):
                details.update(signal=value.signal, reason="signal")
            if isinstance(value, SnoozeFor | WaitFor):
                details["reason"] = value.what
            return Outcome(claim.id, claim.token, "snoozed", **details)
        case Cancel(reason):
            error_type = value.error_type if isinstance(value, CancelAs) else "Cancelled"
            error = job_error.note(error_type, str(reason))
            if isinstance(value, CancelFor):
                error = job_error.describe(value.error) | {"message": error["message"]}
            if keyring:
                error = keyring.seal_error(error)
            return Outcome(claim.id, claim.token, "cancelled", error=error)
        case Grow():
            details = _result(claim, value.result, keyring)
            details["grow"] = value.graph.wire(
                [spec_of(job, trace, claim.id) for job in value.jobs]
            )
        case Next():
            details = _result(claim, value.result, keyring)
            details["next"] = [spec_of(job, trace, claim.id) for job in value.jobs]
            if value.then is not None:
                details["then"] = spec_of(value.then, trace, claim.id)
        case _:
            details = _result(claim, value, keyring)
    if attached is not None:
        details["attached"] = attached.function, attached.payload
    return Outcome(claim.id, claim.token, "completed", **details)


def raised(
    claim: Claim, error: BaseException, worker: Worker[..., Any], keyring: Keyring | None = None
) -> Outcome:
    try:
        return _retry_or_discard(claim, error, worker, keyring)
    except Exception:
        # Describing the error can fail, such as in its `__getattr__`. The attempt still needs an
        # outcome.
        stand_in = type(type(error).__name__, (Exception,), {})("it cannot be described")
        return _retry_or_discard(claim, stand_in, worker, keyring)


def _retry_or_discard(
    claim: Claim, error: BaseException, worker: Worker[..., Any], keyring: Keyring | None
) -> Outcome:
    described = job_error.describe(error)
    if keyring:
        described = keyring.seal_error(described)
    what = (claim.id, claim.worker, claim.attempt, described["type"], described["message"][:500])
    log: Callable[..., None] = partial(
        log_failure, None if keyring else error, traceback=described["traceback"]
    )
    if isinstance(error, ClaimLost):  # The job was cancelled or has moved, which is no failure.
        log = logger.info
    attempts_left = claim.attempts_left + worker.extra_attempts(error)
    if attempts_left <= 1 or (isinstance(error, StepwellError) and not error.retryable):
        log("job %d (%s) is discarded after attempt %d: %s: %r", *what)
        return Outcome(claim.id, claim.token, "discarded", error=described)
    try:
        delay = checks.seconds("a backoff", worker.backoff(claim.attempt, error))
    except BaseException as fault:
        shown = None if keyring else fault
        log_failure(shown, "the backoff of %s failed, so the default is used", claim.worker)
        delay = default_backoff(claim.attempt, error)
    log("job %d (%s) failed attempt %d: %s: %r; retry in %.1f s", *what, delay)
    return Outcome(claim.id, claim.token, "retry", error=described, delay=delay)


def ended_by_itself(claim: Claim) -> Outcome:
    """For a job whose transaction found the claim gone, and was rolled back.

    This outcome counts only if the claim holds again now, so it was that transaction that took it.
    """
    why = (
        "the job's own transaction cancelled the job, as a message that interrupts its own run "
        "does, so the transaction was rolled back: make that call outside the transaction"
    )
    error = job_error.note(InvalidInput.__name__, why)
    return Outcome(claim.id, claim.token, "discarded", error=error)


def rescued(claim: Claim, reason: str) -> Outcome:
    return Outcome(claim.id, claim.token, "rescued", error=job_error.note("Rescued", reason))


def _refuse_undone_work(result: object) -> None:
    """Raise if the worker returned something that it meant to enqueue, await or act on.

    Storing such a value as the result would complete the job and silently drop that work.
    """
    match result:
        case NewJob():
            mistake = "a job: to enqueue it, return Next(job)"
        case Workflow():
            mistake = "a workflow: to enqueue it, return Grow(workflow)"
        case CoroutineType():
            result.close()
            mistake = f"a coroutine: {result.__qualname__}(...) was never awaited"
        case Iterator():
            mistake = "an iterator, whose work is not done yet: return list(...) of it"
        case type() if issubclass(result, Next | Snooze | Cancel):
            mistake = f"a class: return {result.__name__}(...)"
        case [NewJob(), *_]:
            mistake = "jobs: to enqueue them, return Next(*jobs)"
        case [Next() | Snooze() | Cancel() as first, *_]:
            mistake = (
                f"{type(first).__name__} inside a {type(result).__name__}: return it by itself"
            )
        case _:
            return
    raise InvalidInput(f"the worker returned {mistake}")


def _result(claim: Claim, value: object, keyring: Keyring | None) -> dict[str, Any]:
    if value is None:
        return {}
    _refuse_undone_work(value)
    try:
        text = json_text.encode(value, "the result")
        return {"result": keyring.encrypt(text) if keyring else text}
    except Exception as error:
        # The job still completes: its work must not be repeated just to get a result. An encrypted
        # job's error is not logged, since a serializer's error can quote the value.
        problem = "its result was not stored" if keyring else error
        what = (claim.id, claim.worker, problem)
        log_failure(None if keyring else error, "job %d (%s) completed, but %s", *what)
        note = job_error.note(ResultNotStored.__name__, str(error))
        return {"error": keyring.seal_error(note) if keyring else note}
