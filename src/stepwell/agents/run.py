"""The handle of a run, which any process can hold."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic

from stepwell.agents import ids
from stepwell.agents.budgets.spending import Spending, spending_of
from stepwell.agents.conversations.records import RunInfo, show
from stepwell.agents.endings import R, RunResult
from stepwell.agents.errors import RunFailed
from stepwell.agents.events.event import Event
from stepwell.agents.events.reader import Following
from stepwell.agents.runs import store
from stepwell.agents.runs.explain_wait import holdup_of
from stepwell.errors import NotFound
from stepwell.queue import checks, json_text
from stepwell.queue.admin import job_admin
from stepwell.queue.jobs.job_error import MAX_MESSAGE_LENGTH
from stepwell.runtime.app import App
from stepwell.runtime.client.blocking import blocking


@dataclass(frozen=True)
class Run(Generic[R]):
    """The work from one user message to its answer."""

    id: str
    conversation_id: str
    _app: App = field(repr=False, compare=False)
    _read_output: Callable[[Any], R] = field(repr=False, compare=False)

    @classmethod
    def of(
        cls, app: App, run_id: str, read_output: Callable[[Any], Any] = lambda stored: stored
    ) -> "Run[Any]":
        return cls(run_id, ids.conversation_of(run_id), app, read_output)

    async def result(self, timeout: checks.Duration | None = None) -> RunResult[R]:
        """Wait for the answer. Raises `RunFailed`, or `TimeoutError` while the run goes on."""
        seconds = None if timeout is None else checks.seconds("timeout", timeout)
        began, run_id, parts = time.monotonic(), self.id, []
        while True:
            left = None if seconds is None else max(seconds - (time.monotonic() - began), 0)
            try:
                ended = await self._app.database.watch(store.ended, run_id, left)
            except TimeoutError:
                late = f"run {self.id} has not ended after {seconds:g} s"
                holdup = await holdup_of(self._app, run_id)
                raise TimeoutError(f"{late}: {holdup}" if holdup else late) from None
            if ended is None:
                raise self._not_found()
            summary, output = ended
            parts.append(summary)
            if summary.continued_by is None:
                break
            run_id = summary.continued_by
        usage = sum((part.usage for part in parts[1:]), parts[0].usage)
        if summary.reason is not None:
            raise RunFailed(summary.reason, summary.detail, usage)
        return RunResult(self._read_output(output), usage, sum(part.turns for part in parts))

    def events(self, after: str | None = None) -> AsyncIterator[Event]:
        """Its events, from its start or from a cursor, until it and any successor have ended."""
        return aiter(Following(self._app.database, self.conversation_id, after, run_id=self.id))

    async def info(self) -> RunInfo:
        """Its state, usage and steps so far."""
        conversation = await self._app.database.run(show(self.conversation_id))
        for run in conversation.runs if conversation else ():
            if run.id == self.id:
                return run
        raise self._not_found()

    async def spent(self) -> Spending | None:
        """What it and its sub-agents have been charged so far. None without a budget or prices."""
        return await self._app.database.run(spending_of(self.id))

    async def cancel(self, detail: str = "") -> bool:
        """End the run now, and interrupt its steps. False if it had already ended."""
        database, notify = self._app.database, self._app.settings.notify
        detail = json_text.clean(str(detail), MAX_MESSAGE_LENGTH)
        was, job_ids = await database.run(store.cancel(self.id, notify, detail))
        if was is None:
            raise self._not_found()
        await cancel_jobs(self._app, job_ids)
        database.nudge(store.ended, self.id)
        return was in ("queued", "running")

    def events_sync(self, after: str | None = None) -> Iterator[Event]:
        return iter(Following(self._app.database, self.conversation_id, after, run_id=self.id))

    def result_sync(self, timeout: checks.Duration | None = None) -> RunResult[R]:
        self._app.database.refuse_to_block("result", timeout)
        return self._app.database.block_on(self.result(timeout))

    info_sync = blocking(info)
    spent_sync = blocking(spent)
    cancel_sync = blocking(cancel)

    def _not_found(self) -> NotFound:
        return NotFound(f"there is no run {self.id}: was the transaction that began it committed?")


async def cancel_jobs(app: App, job_ids: list[int]) -> None:
    """Interrupt the jobs that cancelled runs awaited."""
    if job_ids:
        await app.database.run(job_admin.change("cancel", job_ids, app.settings.notify))
