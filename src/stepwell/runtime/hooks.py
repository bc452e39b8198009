"""The application's own code around enqueueing, running and discarding."""

import asyncio
import copy
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from stepwell.errors import ConfigError
from stepwell.queue.admin.job_admin import JobInfo
from stepwell.queue.jobs.new_job import NewJob
from stepwell.queue.jobs.returns import Next
from stepwell.runtime.concurrency.user_function import UserFunction

if TYPE_CHECKING:
    from stepwell.runtime.job import Job

logger = logging.getLogger("stepwell")

AroundEnqueue = Callable[[list[NewJob]], Iterator[list[NewJob] | None]]
AroundRun = Callable[["Job", Callable[[], Awaitable[Any]]], Awaitable[Any]]
OnDiscard = Callable[[JobInfo], object]


class Hooks:
    """Middleware that was added first is outermost."""

    def __init__(self) -> None:
        self.around_enqueue: list[Callable[[list[NewJob]], AbstractContextManager[Any]]] = []
        self.around_run: list[AroundRun] = []
        self.on_discard: list[UserFunction] = []

    def add_around_enqueue(self, middleware: AroundEnqueue) -> None:
        if not inspect.isgeneratorfunction(middleware):
            raise ConfigError("around_enqueue takes a plain generator function that yields once")
        self.around_enqueue.append(contextmanager(middleware))

    def add_around_run(self, middleware: AroundRun) -> None:
        if not inspect.iscoroutinefunction(middleware):
            raise ConfigError("around_run takes an async function of the job and call_next")
        self.around_run.append(middleware)

    def add_on_discard(self, hook: OnDiscard) -> None:
        if not callable(hook):
            raise ConfigError("on_discard takes a function of the job's info")
        self.on_discard.append(UserFunction(hook))

    def enqueueing(self, jobs: list[NewJob]) -> AbstractContextManager[list[NewJob]]:
        """Gives the jobs as the middleware has left them."""
        return self._through_middleware(jobs) if self.around_enqueue else nullcontext(jobs)

    @contextmanager
    def _through_middleware(self, jobs: list[NewJob]) -> Iterator[list[NewJob]]:
        failure = None
        with ExitStack() as stack:
            for middleware in self.around_enqueue:
                changed = stack.enter_context(middleware(list(jobs)))
                jobs = jobs if changed is None else _same_in_number(jobs, changed)
            try:
                yield jobs
            except Exception as error:
                failure = error
                raise
        if failure is not None:  # Swallowing it would tell the caller that the jobs exist.
            raise failure

    def prepared(self, jobs: list[NewJob]) -> list[NewJob]:
        """For successors, which are inserted later, with their parent's outcome."""
        if not (self.around_enqueue and jobs):
            return jobs
        with self.enqueueing(jobs) as changed:
            return changed

    def running(self, job: "Job", call: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        if self.around_enqueue:
            call = partial(self._with_successors_prepared, call)
        for middleware in reversed(self.around_run):
            call = partial(middleware, job, call)
        return call()

    async def discarded(self, info: JobInfo) -> None:
        for hook in self.on_discard:
            try:
                await hook.call(info)
            except BaseException:  # SystemExit too: a hook ends no node.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                logger.exception("an on_discard hook failed for job %d", info.id)

    async def _with_successors_prepared(self, call: Callable[[], Awaitable[Any]]) -> Any:
        if not isinstance(value := await call(), Next):
            return value
        jobs = self.prepared([*value.jobs, value.then] if value.then else list(value.jobs))
        then = jobs.pop() if value.then else None
        changed = copy.copy(value)
        Next.__init__(changed, *jobs, then=then, result=value.result)
        return changed


def _same_in_number(jobs: list[NewJob], changed: object) -> list[NewJob]:
    if not (
        isinstance(changed, list)
        and len(changed) == len(jobs)
        and all(isinstance(job, NewJob) for job in changed)
    ):
        raise ConfigError("around_enqueue must yield nothing, or a list with a job for each given")
    return changed
