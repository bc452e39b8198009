"""The Sandbox, which the `stepwell` fixture gives to a test."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self, TypeVar, Unpack, overload

from stepwell.agents import Agent, Fail, Finish
from stepwell.errors import InvalidInput
from stepwell.queue.admin.job_info import JobInfo
from stepwell.queue.checks import Duration
from stepwell.queue.db.statement import Schema
from stepwell.queue.jobs.new_job import NewJob
from stepwell.runtime.app import App, core_of
from stepwell.runtime.client.blocking import blocking
from stepwell.runtime.connections.address import Address
from stepwell.runtime.connections.framework.source import DatabaseSource
from stepwell.runtime.worker import Worker
from stepwell.testing.agents.guard import ModelGuard
from stepwell.testing.agents.perform import PerformOptions, perform_step, perform_tool
from stepwell.testing.drain import drain
from stepwell.testing.expectation import ALL_JOBS, Expectation, Filters
from stepwell.testing.job_runner import publication
from stepwell.testing.outcomes import Drained
from stepwell.testing.perform import perform, perform_chunk
from stepwell.testing.ticks import declare_entries, tick

__tracebackhide__ = True

C = TypeVar("C")
T = TypeVar("T")

DEFAULT_LIMIT = 1000


class Sandbox:
    """Points `app` at `schema` in the database at `url` while its `with` block lasts.

    Jobs run only when the test asks, with `drain` or one of the `perform` methods. A call to a
    model that is not on loopback is refused, and the block then ends with an `AssertionError`,
    unless `allow_remote_models` is set.
    """

    def __init__(
        self, app: App, url: str | DatabaseSource, schema: str, *, allow_remote_models: bool = False
    ) -> None:
        self.app = app
        self._core = core_of(app)
        self._address = Address(url, embedded=False)
        self.url = url.url() if isinstance(url, DatabaseSource) else url
        self.schema = schema
        self._guard = ModelGuard(allow=allow_remote_models)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self._guard)
            database, schema = self._core.database, Schema(self.schema)
            # A framework's test database is on the app's own server.
            keep = self._address.source is not None
            stack.enter_context(database.redirected(self._address, schema, keep_password=keep))
            stack.enter_context(self._core.keyring.temporary())
            self._core.load_imports()
            database.run_sync(publication(self._core))
            declare_entries(self._core)
            self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
            stack.callback(self._runner.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    async def perform(self, job: NewJob, *, attempt: int = 1) -> Any:
        """Run this job now, and no other. Returns the worker's result, or raises its error.

        The outcome commits as it would on a node. The job's `delay`, `at`, `unique` and `sequence`
        are ignored.
        """
        return await perform(self.app, job, attempt)

    async def perform_chunk(self, jobs: Sequence[NewJob], *, attempt: int = 1) -> list[Any]:
        """Run these jobs now, as one chunk. Returns each job's result, or its exception."""
        return await perform_chunk(self.app, jobs, attempt)

    @overload
    async def perform_tool(
        self,
        agent: Agent[C, Any],
        tool: Callable[..., Awaitable[T]],
        arguments: Mapping[str, Any] | None = None,
        **options: Unpack[PerformOptions[C]],
    ) -> T: ...
    @overload
    async def perform_tool(
        self,
        agent: Agent[C, Any],
        tool: Callable[..., T],
        arguments: Mapping[str, Any] | None = None,
        **options: Unpack[PerformOptions[C]],
    ) -> T: ...
    @overload
    async def perform_tool(
        self,
        agent: Agent[C, Any],
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        **options: Unpack[PerformOptions[C]],
    ) -> Any: ...
    async def perform_tool(
        self,
        agent: Agent[Any, Any],
        tool: object,
        arguments: Mapping[str, Any] | None = None,
        **options: Unpack[PerformOptions[Any]],
    ) -> Any:
        """Run one call of a tool, with no turn. Returns the tool's value, or raises its error.

        `arguments` are validated as a model's are, and the call counts as approved. Its
        transaction commits as it would on a node.
        """
        return await perform_tool(self.app, agent, tool, arguments, options)

    async def perform_step(
        self,
        agent: Agent[C, Any],
        step: str | NewJob | Callable[..., object],
        *,
        ending: Finish | Fail | None = None,
        **options: Unpack[PerformOptions[C]],
    ) -> Any:
        """Run one step, with no turn. Returns what the step returned, or raises its error.

        Give a step as its function, by its name, or with arguments as `step.new(...)`. For the step
        with `on="end"`, `ending` says how the run ended; by default with the answer that ends
        `messages`.
        """
        return await perform_step(self.app, agent, step, ending, options)

    async def drain(
        self,
        queues: Collection[str] | None = None,
        *,
        scheduled: bool | Duration = False,
        raise_errors: bool = True,
        limit: int = DEFAULT_LIMIT,
    ) -> Drained:
        """Run jobs and their successors, one job or chunk at a time, until none is due.

        Args:
            queues: The queues to drain; by default all that a node of this app would serve.
            scheduled: Skip ahead to delayed, snoozed and retryable jobs, in order of due time:
                to all if True, or to those that fall due within this duration.
            raise_errors: Stop at the first job that fails, and raise its error.
            limit: Fail the test if jobs are still due after this many attempts.
        """
        return await drain(self.app, queues, scheduled, raise_errors, limit)

    async def tick(self, name: str) -> JobInfo | None:
        """Enqueue the job of a schedule's or a cron entry's next tick now, and return it.

        Each call fires one more tick. A paused schedule enqueues nothing, and gives None.
        """
        return await tick(self.app, name)

    async def enqueued(
        self, worker: Worker[..., Any] | str | None = None, **filters: Unpack[Filters]
    ) -> list[JobInfo]:
        """Returns the committed jobs that match, oldest first."""
        return self._expect(worker, filters).select(await self._jobs())

    async def assert_enqueued(
        self, worker: Worker[..., Any] | str | None = None, **filters: Unpack[Filters]
    ) -> JobInfo:
        """Returns the oldest job that matches. If none does, fails and lists the closest jobs."""
        return self._expect(worker, filters).require_some(await self._jobs())

    async def assert_not_enqueued(
        self, worker: Worker[..., Any] | str | None = None, **filters: Unpack[Filters]
    ) -> None:
        """Fails the test, and lists the matches, if any committed job matches."""
        self._expect(worker, filters).require_none(await self._jobs())

    @overload
    def perform_tool_sync(
        self,
        agent: Agent[C, Any],
        tool: Callable[..., Awaitable[T]],
        arguments: Mapping[str, Any] | None = None,
        **options: Unpack[PerformOptions[C]],
    ) -> T: ...
    @overload
    def perform_tool_sync(
        self,
        agent: Agent[C, Any],
        tool: Callable[..., T],
        arguments: Mapping[str, Any] | None = None,
        **options: Unpack[PerformOptions[C]],
    ) -> T: ...
    @overload
    def perform_tool_sync(
        self,
        agent: Agent[C, Any],
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        **options: Unpack[PerformOptions[C]],
    ) -> Any: ...
    def perform_tool_sync(
        self,
        agent: Agent[Any, Any],
        tool: object,
        arguments: Mapping[str, Any] | None = None,
        **options: Unpack[PerformOptions[Any]],
    ) -> Any:
        """The blocking form of `perform_tool`."""
        return self._block_on(perform_tool(self.app, agent, tool, arguments, options))

    def enqueued_sync(
        self, worker: Worker[..., Any] | str | None = None, **filters: Unpack[Filters]
    ) -> list[JobInfo]:
        """The blocking form of `enqueued`."""
        return self._expect(worker, filters).select(self._jobs_sync())

    def assert_enqueued_sync(
        self, worker: Worker[..., Any] | str | None = None, **filters: Unpack[Filters]
    ) -> JobInfo:
        """The blocking form of `assert_enqueued`."""
        return self._expect(worker, filters).require_some(self._jobs_sync())

    def assert_not_enqueued_sync(
        self, worker: Worker[..., Any] | str | None = None, **filters: Unpack[Filters]
    ) -> None:
        """The blocking form of `assert_not_enqueued`."""
        self._expect(worker, filters).require_none(self._jobs_sync())

    async def _jobs(self) -> list[JobInfo]:
        return [self.app.encryption.decrypt(job) for job in await self._core.database.run(ALL_JOBS)]

    def _expect(self, worker: Worker[..., Any] | str | None, filters: Filters) -> Expectation:
        return Expectation(self._core.registry, worker, filters)

    def _block_on(self, call: Coroutine[Any, Any, T]) -> T:
        if _in_event_loop():
            call.close()
            raise InvalidInput("this test is async: await the method without _sync")
        ending = self._runner.run(_ending_of(call), context=contextvars.copy_context())
        if isinstance(ending, BaseException):
            raise ending
        return ending[0]

    perform_sync = blocking(perform, via=_block_on)
    perform_chunk_sync = blocking(perform_chunk, via=_block_on)
    perform_step_sync = blocking(perform_step, via=_block_on)
    drain_sync = blocking(drain, via=_block_on)
    tick_sync = blocking(tick, via=_block_on)
    _jobs_sync = blocking(_jobs)


async def _ending_of(call: Coroutine[Any, Any, T]) -> tuple[T] | Exception:
    """Returns an error as a value, so that asyncio's frames stay out of its traceback."""
    try:
        return (await call,)
    except Exception as error:
        return error


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
