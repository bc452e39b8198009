"""What the attempts at a tool call leave behind, for the follow-up that gives the call a result."""

from collections.abc import Awaitable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from stepwell.agents.steps.state import StepState
from stepwell.agents.steps.waiting import TRANSIENT_ERRORS
from stepwell.errors import ClaimLost
from stepwell.queue import json_text
from stepwell.queue.db.statement import Statement, scalar
from stepwell.queue.jobs import job_error
from stepwell.queue.jobs.job_error import Ended, JobError

T = TypeVar("T")

_NOT_RUN = "stepwell: the tool was not run, up to attempt "


class Attempts(NamedTuple):
    never_ran: bool = False
    """Whether every attempt is known to have failed before the tool's body."""
    error: JobError | None = None
    """The latest error that says more than the model is told."""


async def before_the_body(step: StepState, checks: Awaitable[T]) -> T:
    """Mark the job if the checks raise, unless an earlier attempt may have got past them.

    Only failures are marked, so that a call that works costs no write. The mark is a checkpoint,
    which is taken away before the tool could see it.
    """
    job = step.job
    try:
        checked = await checks
    except Exception:
        with suppress(ClaimLost, *TRANSIENT_ERRORS):
            if job.checkpoint == _mark(job.attempt - 1) or await _is_first_claim(step):
                await job.save_checkpoint(_mark(job.attempt))
        raise
    if isinstance(saved := job.checkpoint, str) and saved.startswith(_NOT_RUN):
        await job.save_checkpoint(None)
    return checked


async def may_have_run(step: StepState) -> bool:
    """Whether the call's job may have reached the tool's body before. Ask it before the body."""
    job = step.job
    if job.checkpoint == _mark(job.attempt - 1):
        return False
    if job.attempt > 1 or job.checkpoint is not None:
        return True
    return not (step.has_waited or await _is_first_claim(step))


def has_saved_progress(step: StepState) -> bool:
    """Whether the job has a checkpoint that the tool's body saved."""
    saved = step.job.checkpoint
    return saved is not None and not (isinstance(saved, str) and saved.startswith(_NOT_RUN))


def read(ended: Ended) -> Statement[Attempts]:
    def attempts(rows: Sequence[Sequence[Any]]) -> Attempts:
        never_ran, earlier = rows[0] if rows else (False, None)
        if ended.state == "discarded" or ended.error.traceback:
            return Attempts(bool(never_ran), ended.error)
        return Attempts(bool(never_ran), job_error.read(earlier) if earlier else None)

    return Statement(
        "select checkpoint::text = %(mark)s, errors -> -2"
        " from {schema}.finished_jobs where id = %(id)s",
        {"id": ended.id, "mark": json_text.dumps(_mark(ended.error.attempt))},
        attempts,
    )


async def _is_first_claim(step: StepState) -> bool:
    """A snooze or a shutdown keeps the number of the attempt, but moves `timed_at`."""
    query = (
        "select exists (select from {schema}.live_jobs"
        " where id = %(id)s and attempt = 1 and timed_at = created_at)"
    )
    return bool(await step.database.run(Statement(query, {"id": step.job.id}, scalar)))


def _mark(attempt: int) -> str:
    return f"{_NOT_RUN}{attempt}"
