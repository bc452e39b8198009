"""Matches jobs against a test's filters, and writes the message for a failed assertion."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, TypedDict

from pydantic_core import to_jsonable_python

from stepwell.errors import InvalidInput
from stepwell.queue import checks, json_text
from stepwell.queue.admin.job_info import JOB_COLUMNS, JobInfo, read_jobs
from stepwell.queue.db.statement import Statement
from stepwell.queue.jobs.new_job import apply_options
from stepwell.queue.jobs.states import STATES, UNSTARTED, State
from stepwell.queue.jobs.values import forms
from stepwell.runtime.registry import Registry
from stepwell.runtime.worker import Worker

ALL_JOBS = Statement(f"select {JOB_COLUMNS} from {{schema}}.jobs order by id", {}, read_jobs)

_MOST_SHOWN = 10


class Filters(TypedDict, total=False):
    """The filters of `Sandbox.enqueued` and its assertions. A job must pass all that are given.

    Attributes:
        args: Some of the job's arguments. Nested objects may be partial too, but lists may not.
        tags: Some of the job's tags.
        state: One state or several; by default the states of a job that has yet to run.
        delay: The time from when the job was enqueued until it is due.
        at: When the job is due.
        within: How far off `delay` and `at` may be; 1 s by default.
    """

    args: Mapping[str, Any]
    queue: str
    priority: int
    tags: Collection[str]
    state: State | Collection[State]
    delay: checks.Duration
    at: datetime
    within: checks.Duration


class Expectation:
    """A worker and filters to match jobs against.

    A misspelt filter is refused, since `assert_not_enqueued` could never fail with one.
    """

    def __init__(
        self, workers: Registry, worker: Worker[..., Any] | str | None, filters: Filters
    ) -> None:
        if not isinstance(worker, Worker | str | None):
            raise InvalidInput(f"expected a worker or its name, not {type(worker).__name__}")
        for name in filters:
            checks.one_of("filter", name, Filters.__annotations__)
        self._workers = workers
        self._name = worker.name if isinstance(worker, Worker) else worker
        self._filters = filters
        options = {k: v for k, v in filters.items() if k not in ("args", "state", "within")}
        self._options = apply_options({}, options)
        self._within = checks.seconds("within", filters.get("within", 1))
        state = filters.get("state", UNSTARTED)
        states = [state] if isinstance(state, str) else state
        self._states = [checks.one_of("state", each, STATES) for each in states]
        self._args = json.loads(json_text.encode(dict(filters.get("args", {})), "args"))
        if (known := self._known(self._name)) and not known.arguments.takes_any:
            for name in self._args:
                checks.one_of(f"argument of {known.name}", name, known.arguments.names)

    def select(self, jobs: Sequence[JobInfo]) -> list[JobInfo]:
        return [job for job in jobs if not self._differences(job)]

    def require_some(self, jobs: Sequence[JobInfo]) -> JobInfo:
        __tracebackhide__ = True
        if found := self.select(jobs):
            return found[0]
        closest = sorted(jobs, key=lambda job: (not self._is_for(job), len(self._differences(job))))
        instead = f"There is:{self._listing(closest)}" if jobs else "No job has been committed."
        raise AssertionError(f"expected {self}, but found none. {instead}")

    def require_none(self, jobs: Sequence[JobInfo]) -> None:
        __tracebackhide__ = True
        if found := self.select(jobs):
            raise AssertionError(f"did not expect {self}, but found:{self._listing(found)}")

    def __str__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self._filters.items())
        return "a job" + (f" for {self._name}" if self._name else "") + (given and f" with {given}")

    def _known(self, name: str | None) -> Worker[..., Any] | None:
        return self._workers[name] if name is not None and name in self._workers else None

    def _is_for(self, job: JobInfo) -> bool:
        known = self._known(job.worker)
        return self._name in (None, job.worker, known and known.name)

    def _differences(self, job: JobInfo) -> list[str]:
        wanted = self._options
        due_at = datetime.fromisoformat(wanted["at"]) if "at" in wanted else job.run_at
        agrees = {
            "worker": self._is_for(job),
            "args": any(_contains(args, self._args) for args in self._arguments(job)),
            "queue": wanted.get("queue", job.queue) == job.queue,
            "priority": wanted.get("priority", job.priority) == job.priority,
            "tags": set(wanted.get("tags", ())) <= set(job.tags),
            "state": job.state in self._states,
            "delay": abs(wanted.get("delay", _delay(job)) - _delay(job)) <= self._within,
            "at": abs((due_at - job.run_at).total_seconds()) <= self._within,
        }
        return [name for name, agreed in agrees.items() if not agreed]

    def _arguments(self, job: JobInfo) -> Iterator[dict[str, Any]]:
        """Yields the job's arguments as stored, and as its worker gets them, with the defaults."""
        if (worker := self._known(job.worker)) is None:
            yield job.args
            return
        defaults = {
            name: to_jsonable_python(default, serialize_unknown=True)
            for name, default in worker.arguments.plain_defaults.items()
        }
        yield defaults | job.args
        with suppress(InvalidInput):
            received = worker.arguments.received(json_text.dumps(job.args))
            yield defaults | json.loads(forms.whole(worker.name, received))

    def _listing(self, jobs: Sequence[JobInfo]) -> str:
        lines = []
        for job in jobs[:_MOST_SHOWN]:
            args = json_text.clean(repr(job.args), 300)
            lines.append(
                f"\n  job {job.id}: {job.worker} {args}, {job.state}, queue={job.queue!r}, "
                f"priority={job.priority}, tags={job.tags}, delay={_delay(job):.0f}, "
                f"at={job.run_at.isoformat(timespec='seconds')}"
            )
            if differences := self._differences(job):
                lines.append(f"\n    differs in {', '.join(differences)}")
        if len(jobs) > _MOST_SHOWN:
            lines.append(f"\n  and {len(jobs) - _MOST_SHOWN:,} more")
        return "".join(lines)


def _delay(job: JobInfo) -> float:
    return (job.run_at - job.created_at).total_seconds()


def _contains(found: object, wanted: object) -> bool:
    if isinstance(found, dict) and isinstance(wanted, dict):
        return all(key in found and _contains(found[key], wanted[key]) for key in wanted)
    return found == wanted and isinstance(found, bool) == isinstance(wanted, bool)
