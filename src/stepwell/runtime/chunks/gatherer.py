"""Gathering a node's attempts at one worker's jobs into chunks.

Each job keeps its own attempt, with its claim, slot, middleware, span and outcome. Only the call
of the worker function is shared.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextvars import Context
from typing import Any

from stepwell.runtime.chunks.chunk import Chunk, ChunkEntry
from stepwell.runtime.chunks.worker import ChunkWorker, Member
from stepwell.runtime.job import Job


class Gatherer:
    def __init__(self, worker: ChunkWorker[...], context: Context) -> None:
        self.wait = worker.wait
        self._worker = worker
        self._context = context
        """The node's context, since no single job's context variables suit the whole chunk."""
        self._expected: set[Job] = set()
        self._gathered: dict[Job, ChunkEntry] = {}
        self._joined: dict[Job, ChunkEntry] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._flushing = False

    def expect(self, job: Job, task: asyncio.Task[None]) -> None:
        """Note a claimed job, which will join unless its arguments or middleware prevent that."""
        self._expected.add(job)
        task.add_done_callback(lambda _: self._stop_expecting(job))

    def flush(self) -> None:
        """From now on, wait only for jobs that are claimed already."""
        self._flushing = True
        self._start_if_ready()

    async def join(
        self, job: Job, arguments: Mapping[str, Any], on_start: Callable[[], None]
    ) -> Any:
        """Add the job to a chunk. Return the worker's value for this job, or raise its error."""
        assert isinstance(job, Member)
        job.item = self._worker.item_of(arguments)
        entry = self._joined[job] = ChunkEntry(job, on_start)
        if job._claim.is_suspect:
            # A suspect runs alone, so that only the job that kills nodes is blamed.
            self._start([entry])
        elif job._keyring and not self._worker.encrypted:
            # An encrypted job runs alone: the call's error could quote its arguments, and the
            # chunk's unencrypted jobs would store that error in plain text.
            self._start([entry])
        else:
            self._gathered[job] = entry
        self._stop_expecting(job)
        try:
            answer = await entry.answer
        except asyncio.CancelledError:
            if entry.chunk is not None:
                await entry.chunk.leave()
            else:
                self._gathered.pop(job, None)
                self._start_if_ready()
            raise
        finally:
            self._joined.pop(job, None)
        return answer.unwrap()

    def call_of(self, job: Job) -> asyncio.Task[None] | None:
        """Return the task in which the job's chunk runs, if that chunk has started."""
        entry = self._joined.get(job)
        return entry.chunk.task if entry and entry.chunk else None

    def _stop_expecting(self, job: Job) -> None:
        self._expected.discard(job)
        self._start_if_ready()

    def _start_if_ready(self) -> None:
        is_full = len(self._gathered) >= self._worker.size
        if is_full or not self._gathered or (self._flushing and not self._expected):
            self._start_gathered()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self.wait, self._start_gathered)

    def _start_gathered(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        gathered, self._gathered, self._timer = self._gathered, {}, None
        self._start(gathered.values())

    def _start(self, entries: Iterable[ChunkEntry]) -> None:
        if wanted := [entry for entry in entries if not entry.answer.cancelled()]:
            Chunk(self._worker, wanted, self._context.copy())
