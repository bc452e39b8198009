"""The text of replies that are still streaming, stored a few times a second for readers."""

import asyncio
import contextvars
import json
import logging
import secrets
from collections.abc import Awaitable
from typing import Any

import psycopg

from stepwell.agents import ids
from stepwell.agents.models import Reply
from stepwell.agents.models.http.network.pace import next_bunch_at
from stepwell.agents.models.quirks.inline_reasoning import AnswerOnly
from stepwell.agents.models.streaming import Listening
from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db.statement import Rows, Statement, scalar
from stepwell.runtime.connections.database import Database
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.job import Job

logger = logging.getLogger("stepwell")

PAUSE = 0.1
# A block's row is rewritten as it grows. Past this many characters, a new block begins.
BLOCK = 500
# All drafts share a statement, so each gets only this many characters into one.
LONGEST_BLOCK = 65_536
_SECONDS_AFTER_BUNCH = 0.002

_Write = dict[str, Any]


class Draft:
    """Stores one model call's streamed text, unless the reply comes whole or very quickly."""

    def __init__(
        self, database: Database, job: Job, run_id: str, position: int, *, for_users: bool
    ) -> None:
        """`for_users` is false if end users may get less of the stored reply, or none of it."""
        self._for_users = for_users
        self._database = database
        self._job = job
        self._run_id = run_id
        self._position = position
        self._stream = 0
        self._start = 0
        self._pieces: list[str] = []
        self._writer: DraftWriter | None = None
        self._stored_stream = 0
        self.written = False

    async def show(self, call: Awaitable[Reply], *, with_reasoning: bool = False) -> Reply:
        """Await the call. If the call fails, the text that it streamed is retracted."""
        try:
            with Listening(self if with_reasoning else AnswerOnly(self)):
                reply = await call
        except BaseException:
            if self._writer is not None:
                await self._writer.remove(self)
            if self.written:
                await self._retract()
            raise
        if self._writer is not None:
            await self._writer.remove(self)
        return reply

    def text(self, delta: str, /) -> None:
        self._stream = self._stream or 1 + secrets.randbits(31)
        self._pieces.append(delta)
        if self._writer is None:
            self._writer = self._database.on_this_loop(DraftWriter)
        self._writer.add(self)

    def reset(self) -> None:
        self._stream, self._start, self._pieces = 0, 0, []
        self.text("")

    def next_write(self) -> _Write:
        """The write of the block that is open."""
        self._pieces = ["".join(self._pieces)]
        block = self._pieces[0][:LONGEST_BLOCK]
        self._stored_stream, self.written = self._stream, True
        start, escaped = self._start, json.dumps(block)[1:-1]
        return self._write(start=start, stop=start + len(block), escaped=escaped)

    def note_stored(self, write: _Write) -> bool:
        """Begin a new block if this one is full. Returns whether any text is left to write."""
        if write["stream"] != self._stream:
            return True
        length: int = write["stop"] - write["start"]
        text = "".join(self._pieces)
        if length >= BLOCK:
            self._start, self._pieces = write["stop"], [text[length:]]
        return len(text) > length

    async def _retract(self) -> None:
        try:
            await self._database.load_batched(_store, self._write())
        except (DatabaseUnavailable, psycopg.Error) as error:  # The next attempt replaces the text.
            logger.debug("streamed text of run %s was not retracted: %s", self._run_id, error)

    def _write(self, **block: Any) -> _Write:
        return {
            "conversation": ids.conversation_of(self._run_id),
            "run": self._run_id,
            "job": self._job.id,
            "attempt": self._job.attempt,
            "at": self._position,
            "stream": self._stored_stream,
            "for_users": self._for_users,
            "notify": self._database.notify,
            **block,
        }


class DraftWriter:
    """Stores all the drafts of one event loop that have changed, in one statement on each beat."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._changed: set[Draft] = set()
        self._being_written: set[Draft] = set()
        self._task: asyncio.Task[None] | None = None
        self._is_beating = False

    def add(self, draft: Draft) -> None:
        self._changed.add(draft)
        if not self._is_beating:
            self._is_beating = True
            self._beat_after(next_bunch_at(asyncio.get_running_loop()), PAUSE / 2)

    async def remove(self, draft: Draft) -> None:
        """Await the draft's write in flight too, or its row could outlive the turn's commit."""
        self._changed.discard(draft)
        if self._task is not None and draft in self._being_written:
            self._being_written.remove(draft)
            await asyncio.shield(self._task)

    def _beat_after(self, bunch_at: float | None, pause: float) -> None:
        """Text that has waited to be read in a bunch is written at once, and not a pause later."""
        loop = asyncio.get_running_loop()
        when = loop.time() + pause if bunch_at is None else bunch_at + _SECONDS_AFTER_BUNCH
        # The context of whichever turn came first would keep that turn in memory.
        loop.call_at(when, self._beat, context=contextvars.Context())

    def _beat(self) -> None:
        # A task starts after those that are ready, which may be about to read a bunch.
        self._task = asyncio.create_task(self._write_changed())

    async def _write_changed(self) -> None:
        if not self._changed:
            self._is_beating = False
            return
        bunch_at = next_bunch_at(asyncio.get_running_loop())
        self._being_written, self._changed = self._changed, set()
        writes = {draft: draft.next_write() for draft in self._being_written}
        try:
            stored = await self._runner.run(_store(list(writes.values())))
            for (draft, write), is_stored in zip(writes.items(), stored, strict=True):
                if is_stored and not draft.note_stored(write):
                    self._being_written.discard(draft)
        except (DatabaseUnavailable, psycopg.Error) as error:  # Readers still get whole replies.
            logger.debug("streamed text was not stored: %s", error)
        finally:
            self._changed |= self._being_written
            self._being_written = set()
            self._beat_after(bunch_at, PAUSE)


def _store(writes: list[_Write]) -> Statement[list[bool]]:
    def read(rows: Rows) -> list[bool]:
        skipped = set(scalar(rows))
        return [write["stream"] not in skipped for write in writes]

    return Statement(
        "select {schema}.write_drafts(%(writes)s)", {"writes": json.dumps(writes)}, read
    )
