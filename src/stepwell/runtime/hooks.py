"""The application's own code around running and discarding jobs."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from stepwell.errors import ConfigError
from stepwell.queue.admin.job_info import JobInfo
from stepwell.queue.jobs.returns import Next
from stepwell.runtime.client.middleware import EnqueueMiddleware, successors_of, with_successors
from stepwell.runtime.concurrency.user_function import UserFunction, is_async
from stepwell.runtime.job import Job

logger = logging.getLogger("stepwell")

AroundRun = Callable[[Job, Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""Middleware for `app.around_run`: an async function of the job and `call_next`."""
OnDiscard = Callable[[JobInfo], object]
"""A hook for `app.on_discard`: an async or plain function of the discarded job's `JobInfo`."""


class Hooks:
    """An app's `around_run` middleware and `on_discard` hooks.

    The middleware that was added first is outermost.
    """

    def __init__(self, enqueue_middleware: EnqueueMiddleware) -> None:
        self._enqueue_middleware = enqueue_middleware
        self.around_run: list[AroundRun] = []
        self.on_discard: list[UserFunction] = []

    def add_around_run(self, middleware: AroundRun) -> None:
        if not (is_async(middleware) or inspect.iscoroutinefunction(middleware)):
            raise ConfigError("around_run takes an async function of the job and call_next")
        self.around_run.append(middleware)

    def add_on_discard(self, hook: OnDiscard) -> None:
        if not callable(hook):
            raise ConfigError("on_discard takes a function of the job's info")
        self.on_discard.append(UserFunction(hook))

    def middleware(self) -> list[list[Any]]:
        """Return the app's own lists of the functions that run inside an attempt."""
        return [self.around_run, self._enqueue_middleware._functions]

    def running(self, job: Job, call: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        if self._enqueue_middleware:
            call = partial(self._with_successors_prepared, job, call)
        for middleware in reversed(self.around_run):
            call = partial(middleware, job, call)
        return call()

    async def discarded(self, info: JobInfo) -> None:
        for hook in self.on_discard:
            try:
                await hook.call(info)
            except BaseException:  # Includes SystemExit: a hook must not stop the node.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                logger.exception("an on_discard hook failed for job %d", info.id)

    async def _with_successors_prepared(self, job: Job, call: Callable[[], Awaitable[Any]]) -> Any:
        if not isinstance(value := await call(), Next):
            return value
        value = await job._resolve_successors(value)
        return with_successors(value, self._enqueue_middleware.prepared(successors_of(value)))
