"""One call of a chunk worker, and the answer that each of its jobs gets."""

import asyncio
from collections.abc import Callable, Sequence
from contextvars import Context
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, NamedTuple

from opentelemetry import trace

from stepwell.errors import InvalidInput
from stepwell.queue.jobs.returns import Cancel, Snooze
from stepwell.runtime.chunks.worker import ChunkWorker, Member
from stepwell.telemetry import chunks as telemetry


class Answer(NamedTuple):
    value: Any
    traceback: TracebackType | None
    """Stored separately, since the traceback of an error that jobs share grows with each raise."""

    def unwrap(self) -> Any:
        if isinstance(self.value, BaseException):
            raise self.value.with_traceback(self.traceback)
        return self.value


@dataclass(slots=True, eq=False)
class ChunkEntry:
    """A job's place in a chunk. Created in the job's own task, to capture the job's span."""

    job: Member[Any]
    on_start: Callable[[], None]
    answer: asyncio.Future[Answer] = field(default_factory=asyncio.Future)
    span: trace.Span = field(default_factory=trace.get_current_span)
    chunk: "Chunk | None" = None


class Chunk:
    """One call of a chunk worker. It runs in its own task, so it can outlive any of its jobs."""

    def __init__(
        self, worker: ChunkWorker[...], entries: Sequence[ChunkEntry], context: Context
    ) -> None:
        self._worker = worker
        self._entries = entries
        self._present = len(entries)
        for entry in entries:
            entry.chunk = self
            entry.on_start()
        self.task = asyncio.create_task(self._run(), context=context)

    async def leave(self) -> None:
        """Remove an interrupted job from the chunk.

        The last job to leave cancels the call, and keeps its slot until the call has ended.
        """
        self._present -= 1
        if self._present == 0:
            self.task.cancel()
            await asyncio.wait([self.task])

    async def _run(self) -> None:
        worker, entries = self._worker, self._entries
        try:
            with telemetry.calling(worker.name, [entry.span for entry in entries]):
                outcomes = self._one_each(await worker.body.call([entry.job for entry in entries]))
        except BaseException as error:
            # Includes SystemExit and CancelledError: a job must not stop the node.
            if asyncio.current_task(self.task.get_loop()) is not self.task:
                raise  # The task is being garbage-collected after its loop has closed.
            outcomes = [error] * len(entries)
        # Break the reference cycle with the entries, so that they are freed at once.
        self._entries = ()
        for entry, outcome in zip(entries, outcomes, strict=True):
            if not entry.answer.done():
                raised_at = outcome.__traceback__ if isinstance(outcome, BaseException) else None
                entry.answer.set_result(Answer(outcome, raised_at))

    def _one_each(self, value: object) -> Sequence[Any]:
        count = len(self._entries)
        if value is None or isinstance(value, Snooze | Cancel):
            return [value] * count
        if isinstance(value, list | tuple) and len(value) == count:
            return value
        got = f"{len(value):,}" if isinstance(value, list | tuple) else f"a {type(value).__name__}"
        raise InvalidInput(
            f"{self._worker.name} must return a list with an outcome for each of its {count:,} "
            f"jobs, in their order, or None: it returned {got}"
        )
