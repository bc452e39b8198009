"""The application's own code around enqueueing."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from stepwell.errors import ConfigError
from stepwell.queue.jobs.new_job import NewJob
from stepwell.queue.jobs.returns import Next

AroundEnqueue = Callable[[list[NewJob]], Iterator[list[NewJob] | None]]
"""Middleware for `app.around_enqueue`: a generator function that takes a list of new jobs.

It yields once: either None, or a list with a replacement for each job.
"""


class EnqueueMiddleware:
    """The functions given to `app.around_enqueue`. The one that was added first is outermost."""

    def __init__(self) -> None:
        self._functions: list[Callable[[list[NewJob]], AbstractContextManager[Any]]] = []

    def __bool__(self) -> bool:
        return bool(self._functions)

    def add(self, function: AroundEnqueue) -> None:
        if not inspect.isgeneratorfunction(function):
            raise ConfigError("around_enqueue takes a plain generator function that yields once")
        self._functions.append(contextmanager(function))

    def enqueueing(self, jobs: list[NewJob]) -> AbstractContextManager[list[NewJob]]:
        """Return a context manager to wrap an insert. It yields the jobs after the middleware."""
        return self._through_all(jobs) if self._functions else nullcontext(jobs)

    def prepared(self, jobs: list[NewJob]) -> list[NewJob]:
        """Pass successors through the middleware now. Their parent's finish inserts them later."""
        if not (self._functions and jobs):
            return jobs
        with self.enqueueing(jobs) as changed:
            return changed

    @contextmanager
    def _through_all(self, jobs: list[NewJob]) -> Iterator[list[NewJob]]:
        failure = None
        with ExitStack() as stack:
            for function in self._functions:
                changed = stack.enter_context(function(list(jobs)))
                jobs = jobs if changed is None else _same_in_number(jobs, changed)
            try:
                yield jobs
            except Exception as error:
                failure = error
                raise
        if failure is not None:
            # If middleware could swallow the error, the caller would think that the jobs exist.
            raise failure


def successors_of(returned: Next) -> list[NewJob]:
    return [*returned.jobs] if returned.then is None else [*returned.jobs, returned.then]


def with_successors(returned: Next, jobs: list[NewJob]) -> Next:
    """Return a copy that has `jobs` in place of its `successors_of`."""
    others, then = (jobs, None) if returned.then is None else (jobs[:-1], jobs[-1])
    changed = copy.copy(returned)
    Next.__init__(changed, *others, then=then, result=returned.result)
    return changed


def _same_in_number(jobs: list[NewJob], changed: object) -> list[NewJob]:
    if not (
        isinstance(changed, list)
        and len(changed) == len(jobs)
        and all(isinstance(job, NewJob) for job in changed)
    ):
        raise ConfigError("around_enqueue must yield nothing, or a list with a job for each given")
    return changed
