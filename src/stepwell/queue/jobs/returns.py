"""What a worker may return besides a plain result."""

from dataclasses import dataclass, field
from typing import Any

from stepwell.errors import InvalidInput
from stepwell.queue import checks
from stepwell.queue.jobs.new_job import NewJob, require_job


@dataclass(frozen=True, slots=True)
class Snooze:
    """Run this job again after `delay`. A snooze does not use up an attempt."""

    delay: checks.Duration

    def __post_init__(self) -> None:
        checks.seconds("Snooze's delay", self.delay)


@dataclass(frozen=True, slots=True)
class Wait(Snooze):
    """A snooze that ends as soon as `signal` is sent.

    `job.signal()` returns a `Wait` while the signal is pending, for the worker to return.
    """

    signal: str = field(kw_only=True)

    def __post_init__(self) -> None:
        checks.seconds("Wait's delay", self.delay)
        signal_name(self.signal)


def signal_name(value: object) -> str:
    return checks.name("a signal's name", value, 512)


@dataclass(frozen=True, slots=True)
class Cancel:
    """End this job as `cancelled`, with no more attempts."""

    reason: str = "cancelled by its worker"


class Next:
    """Complete this job with `result`, and enqueue `jobs` in the same commit.

    `then` runs once, after all of `jobs` have ended, whether or not they completed. It reads
    their states and results with `job.upstream()`.
    """

    __slots__ = ("jobs", "result", "then")

    def __init__(self, *jobs: NewJob, then: NewJob | None = None, result: Any = None) -> None:
        for job in jobs if then is None else (*jobs, then):
            require_job(job)
        if then is not None and "unique" in then.spec:
            raise InvalidInput("a job in then= cannot be unique: its twin would not wait")
        if then is not None and "sequence" in then.spec:
            raise InvalidInput("a job in then= cannot be in a sequence: it waits for other jobs")
        self.jobs = jobs
        self.then = then
        self.result = result

    def __repr__(self) -> str:
        return f"Next({list(self.jobs)!r}, then={self.then!r}, result={self.result!r})"
