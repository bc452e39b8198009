"""What the manual says of a job's life, with no database."""

from dataclasses import dataclass
from typing import Any

from stepwell import Unique

LATER = 10**6
"""A delay that never runs out during a test. The model's clock ticks once for each change."""

SUSPECT_AFTER, HOPELESS_AFTER, ERRORS_KEPT = 2, 5, 20

_UNSTARTED = {"available", "scheduled", "retryable"}
RULES = {
    "until it ends": Unique("until it ends"),
    "once a day": Unique("once a day", period=86_400),
    "debounced": Unique("debounced", on_conflict="debounce"),
}
_HELD_IN = {
    "until it ends": {*_UNSTARTED, "executing"},
    "once a day": {*_UNSTARTED, "executing", "completed"},
    "debounced": _UNSTARTED,
}


@dataclass
class Job:
    id: int
    run_at: int
    args: dict[str, Any]
    priority: int = 5
    max_attempts: int = 20
    key: str | None = None
    token: int | None = None
    ended: str | None = None
    retrying: bool = False
    attempt: int = 0
    failures: int = 0
    rescues: int = 0
    errors: int = 0
    checkpoint: int | None = None
    result: int | None = None

    @property
    def state(self):
        if self.ended:
            return self.ended
        if self.token is not None:
            return "executing"
        if self.run_at < LATER:
            return "available"
        return "retryable" if self.retrying else "scheduled"


class Model:
    def __init__(self):
        self.jobs = {}
        self.now = 0
        self._holders = {}

    def enqueue(self, new):
        """Gives the job that it duplicates, if there is one."""
        holder = self._holders.get(new.key)
        if holder and holder.state in _HELD_IN[new.key]:
            if new.key == "debounced":
                holder.args, holder.run_at = new.args, new.run_at
                holder.failures, holder.rescues, holder.checkpoint = 0, 0, None
            return holder
        self.jobs[new.id] = new
        if new.key:
            self._holders[new.key] = new
        return None

    def line(self, *, suspects):
        """The jobs that can be claimed, in the order in which they are."""
        due = [job for job in self.jobs.values() if job.state == "available"]
        return sorted(
            (job for job in due if (job.rescues >= SUSPECT_AFTER) == suspects),
            key=lambda job: (job.priority, job.run_at, job.id),
        )

    def held(self, claim):
        """The job, if the claim on it still holds."""
        job = self.jobs.get(claim.id)
        return job if job and job.token == claim.token else None

    def finish(self, job, kind, delay=None, result=None):
        """Gives the verdict."""
        job.token, job.retrying, job.result = None, kind == "retry", result
        if delay is not None:
            job.run_at = self.now + delay
        if kind in ("snoozed", "released"):
            job.attempt -= 1
        elif kind != "completed":
            job.errors = min(job.errors + 1, ERRORS_KEPT)
        if kind in ("retry", "discarded"):
            job.failures += 1
        if kind != "released":
            job.rescues = job.rescues + 1 if kind == "rescued" else 0
        if job.rescues >= HOPELESS_AFTER:
            kind = "discarded"
        if kind in ("completed", "cancelled", "discarded"):
            job.ended = kind
            if job.key and kind not in _HELD_IN[job.key]:
                self._free_key(job)
        return kind

    def cancel(self, job):
        """Like `retry` and `delete`, gives whether it changed the job."""
        if job.ended:
            return False
        self.finish(job, "cancelled")
        return True

    def retry(self, job):
        if job.state == "executing":
            return False
        if not job.ended:
            job.run_at = min(job.run_at, self.now)
            return True
        is_outbid = job.key and self._holders.setdefault(job.key, job) is not job
        if is_outbid and "executing" in _HELD_IN[job.key]:
            return False
        if job.ended == "completed":
            job.checkpoint = None
        job.ended, job.result, job.rescues, job.run_at = None, None, 0, self.now
        job.max_attempts = max(job.max_attempts, job.failures + 1)
        return True

    def delete(self, job):
        self._free_key(job)
        del self.jobs[job.id]
        return True

    def _free_key(self, job):
        if self._holders.get(job.key) is job:
            del self._holders[job.key]
