"""Committing large, blocked or refused outcomes separately, so that they do not delay a group."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence

from psycopg.errors import LockNotAvailable

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db.connection import DEADLINE, is_transient
from stepwell.queue.lifecycle.finish import Finished, Outcome, finish
from stepwell.runtime.concurrency.tasks import Tasks
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.execution.attempt import Attempt

logger = logging.getLogger("stepwell")

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0
_ERRORS_KEPT = 20

LARGE_COMMIT = 256 * 2**10


def commit_size(attempt: Attempt) -> int:
    """Estimate how many bytes the database must write to commit the attempt's outcome.

    Besides the outcome, that is the job's own values, which an ending copies to history.
    """
    claim, job, outcome = attempt.claim, attempt.job, attempt.outcome
    assert outcome is not None
    # As stored, the values may be compressed. A follow-up gets the arguments at their full length.
    size = max(claim.size, len(job._claim.args or "") + len(job._checkpoint or ""))
    if outcome.kind == "completed":
        return size + outcome.size
    if claim.in_workflow and outcome.kind in ("cancelled", "discarded"):
        size += LARGE_COMMIT  # The jobs that depend on it end too, whatever their number and size.
    # A new error rewrites the earlier ones, which tend to be like it.
    return size + outcome.size * min(claim.attempt, _ERRORS_KEPT)


async def finish_apart(
    runner: Runner, outcomes: Sequence[Outcome], notify: bool, size: int = 0
) -> AsyncIterator[tuple[Outcome, Finished | Exception]]:
    """Commit the outcomes, splitting a failed group in half so that an error affects one job."""
    answer: Finished | Exception
    try:
        answer = await runner.run(finish(outcomes, notify, wait=False, size=size), DEADLINE)
    except Exception as error:
        answer = error
    if len(outcomes) == 1 or isinstance(answer, Finished | DatabaseUnavailable):
        for outcome in outcomes:
            yield outcome, answer
        return
    middle = len(outcomes) // 2
    for half in (outcomes[:middle], outcomes[middle:]):
        async for each in finish_apart(runner, half, notify, size // 2):
            yield each


class FinishRetrier:
    def __init__(self, runner: Runner, notify: bool, on_commit: Callable[[], None]) -> None:
        self._runner = runner
        self._notify = notify
        self._on_commit = on_commit
        self.tasks = Tasks()

    def take(self, attempts: Sequence[Attempt]) -> None:
        self.tasks.start(self._commit(attempts))

    async def _commit(self, attempts: Sequence[Attempt]) -> None:
        pause = _FIRST_PAUSE
        while attempts := await self._try(attempts):
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _try(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """Try to commit the outcomes, and return the attempts that must be tried again."""
        left = {attempt.outcome: attempt for attempt in attempts if attempt.outcome}
        size = sum(map(commit_size, left.values()))
        async for outcome, answer in finish_apart(self._runner, list(left), self._notify, size):
            if isinstance(answer, Finished):
                left.pop(outcome).settle(answer)
                self._on_commit()
            elif outcome.kind == "completed" and not is_transient(answer):
                left[outcome].fail_instead(answer)
            elif not isinstance(answer, LockNotAvailable | DatabaseUnavailable):
                logger.error("the outcome of job %d is not stored yet: %s", outcome.job_id, answer)
        return list(left.values())
