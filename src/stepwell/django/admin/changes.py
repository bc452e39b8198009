"""Retrying and cancelling the jobs that an operator chose, and saying what came of it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from django.contrib import messages

from stepwell import InvalidInput, JobInfo, Jobs, JobSummary, NotFound, StepwellError

Action = Literal["retry", "run_again", "cancel"]
VERBS: dict[Action, str] = {"retry": "retried", "run_again": "retried", "cancel": "cancelled"}

NOT_RETRIED = {
    "available": "already due",
    "executing": "still executing",
    "waiting": "waiting for other jobs",
}
"""The states in which a retry does nothing, each with the reason."""

_COMPLETED = "already completed. To run a completed job again, open its page"
_GONE = "no longer stored"
_HELD_BACK = (
    "a needed job of the workflow has failed or was deleted, or another job holds the unique key"
)


class ShownJob(NamedTuple):
    """A job as a page showed it. A form sends it back as text."""

    id: int
    state: str
    attempt: int

    @classmethod
    def of(cls, job: JobInfo | JobSummary) -> Self:
        return cls(job.id, job.state, job.attempt)

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := re.fullmatch(r"([0-9]{1,18}):([a-z]+):([0-9]{1,10})", text)):
            raise InvalidInput("the form names a job wrongly: reload the page")
        return cls(int(found[1]), found[2], int(found[3]))

    def __str__(self) -> str:
        return f"{self.id}:{self.state}:{self.attempt}"


@dataclass
class Change:
    """One action, applied to one job at a time so that the outcome for each is known."""

    jobs: Jobs
    action: Action
    on_changed: Callable[[JobInfo], None]

    def apply(self, chosen: set[ShownJob]) -> Iterator[tuple[int, str]]:
        """Change the jobs, and give messages about them, each with its level."""
        verb = VERBS[self.action]
        refusals: dict[int, str | None] = {}
        failure = None
        try:
            self._apply(chosen, refusals)
        except StepwellError as error:
            failure = error
        for reason in dict.fromkeys([None, *map(refusals.get, sorted(refusals))]):
            if ids := sorted(each for each in refusals if refusals[each] == reason):
                if reason is None:
                    yield messages.SUCCESS, f"{_subject(ids)} {verb}."
                else:
                    yield messages.WARNING, f"{_subject(ids)} not {verb}: {reason}."
        if failure is not None:
            yield messages.ERROR, f"Stopped early, so check the remaining jobs: {failure}"

    def _apply(self, chosen: set[ShownJob], refusals: dict[int, str | None]) -> None:
        # Retries keep the order of a sequence. Cancels go backwards, so that none lets a later job
        # of the choice start.
        pending = sorted(chosen, reverse=self.action == "cancel")
        while pending:
            for shown in pending:
                refusals.pop(shown.id, None)
                refusals[shown.id] = self._change(shown)
            # A job of a workflow can be retried once those that it needs have been.
            held_back = [shown for shown in pending if refusals[shown.id] == _HELD_BACK]
            pending = held_back if len(held_back) < len(pending) else []

    def _change(self, shown: ShownJob) -> str | None:
        """Change one job, or return the reason why not."""
        if (job := find(self.jobs, shown.id)) is None:
            return _GONE
        refusal = self._cancel(job) if self.action == "cancel" else self._retry(job, shown)
        if refusal is None:
            self.on_changed(job)
        return refusal

    def _cancel(self, job: JobInfo) -> str | None:
        try:
            return None if self.jobs.cancel_sync(job.id) else "already ended"
        except NotFound:
            return _GONE

    def _retry(self, job: JobInfo, shown: ShownJob) -> str | None:
        if refusal := _moved(job, shown) or NOT_RETRIED.get(job.state):
            return refusal
        if job.state == "completed" and self.action != "run_again":
            return _COMPLETED
        # The state is checked again under the job's lock, so one that has just completed stays so.
        if self.jobs.retry_many_sync(ids=[job.id], state=job.state):
            return None
        return _moved(find(self.jobs, job.id), shown) or _HELD_BACK


def find(jobs: Jobs, job_id: int) -> JobInfo | None:
    """Read a job without its large values."""
    return next(iter(jobs.list_sync(ids=[job_id])), None)


def _moved(job: JobInfo | None, shown: ShownJob) -> str | None:
    if job is None:
        return _GONE
    if ShownJob.of(job) != shown:
        return f"changed since the page was loaded, and now {job.state}"
    return None


def _subject(ids: list[int]) -> str:
    if len(ids) == 1:
        return f"Job {ids[0]} was"
    return f"{len(ids)} jobs ({', '.join(map(str, ids))}) were"
