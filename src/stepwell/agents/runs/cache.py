"""A node's cache of the runs whose steps it has run, so that most steps read nothing.

Only committed messages are added, and a transcript only grows, so a cached transcript is never
wrong: at worst it lacks the latest messages. A hand-off can outdate a cached prompt snapshot.

A conversation's next run takes over the messages from before the last run that the node saw. It
reads that run's own messages again, because a run's end may release one that was withheld.
"""

import asyncio
import json
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from stepwell.agents import ids
from stepwell.agents.models import Message
from stepwell.agents.runs import store
from stepwell.agents.runs.memory import Memory
from stepwell.agents.runs.prompt_snapshot import PromptSnapshot, read_snapshot
from stepwell.agents.runs.transcript import Transcript
from stepwell.runtime.connections.database import Database
from stepwell.runtime.connections.encoding_pace import time_to_encode

MAX_TRANSCRIPT_BYTES = 2**30
"""No run begins in a conversation whose messages take more, since a node holds them all."""

_BYTES_IN_A_BATCH = 64 * 2**10
_PER_RUN = 4000


class _Source(NamedTuple):
    """The run with which messages were read. They hold for as long as that run exists.

    A deleted conversation's ids can come back, but its runs' numbers cannot.
    """

    id: str
    number: int


class RunState:
    def __init__(self, run_id: str) -> None:
        self.id = run_id
        self.conversation_id = ids.conversation_of(run_id)
        self.transcript = Transcript()
        self.loading = asyncio.Lock()
        self.source: _Source | None = None
        self.first_position = 0
        self.started = 0.0
        """When the run started, on this node's monotonic clock."""
        self.refused: Sequence[int] = ()
        self.unchecked: Sequence[int] = ()
        """The positions of the messages that no guard has passed, though none was known of."""
        self.context = "null"
        self.budget: str | None = None
        self.snapshot: PromptSnapshot | None = None
        self.trace: str | None = None
        self.is_child = False
        self.options: Mapping[str, Any] = {}
        """The options that override those of each job of the conversation."""
        self.owner: str | None = None
        self.has_cap = False
        """Whether its tenant had a cap when the run was last read."""
        self.missing_since: dict[str, float] = {}
        """When this node found that no node has a worker which the run needs."""
        self.is_too_large = False
        """Whether the transcript was left unread, because it is past the limit."""

    @property
    def partition(self) -> str | None:
        return self.options.get("partition")

    @property
    def asked_at(self) -> int:
        """The position of the user's message that the run answers. A resumed run's is earlier."""
        messages = self.transcript.messages
        earlier = range(self.first_position, -1, -1)
        return next(at for at in earlier if messages[at].role == "user")

    def reaches(self, position: int | None) -> bool:
        """Whether the cache has all that a step at `position` needs. The root job passes None."""
        if position is None:
            return False
        is_loaded = self.source is not None and self.source.id == self.id
        return is_loaded and len(self.transcript.messages) >= position


_memories = WeakKeyDictionary[Database, Memory[RunState]]()
"""All the agents of an app share one limit on memory."""


class RunCache:
    """One agent's runs. It keeps the latest run of each conversation, and any that a step holds."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._runs = WeakValueDictionary[str, RunState]()
        self._memory = _memories.setdefault(database, Memory())
        self._owner = object()
        database.on_redirect.append(self.clear)

    def get(self, run_id: str) -> RunState:
        if (run := self._runs.get(run_id)) is None:
            run = self._runs[run_id] = RunState(run_id)
            if (earlier := self._memory.get(self._key(run))) is not None:
                run.transcript = earlier.transcript.before(earlier.first_position)
                run.source = earlier.source
        return run

    async def refresh(
        self, run: RunState, at: int | None = None, job_id: int | None = None
    ) -> store.StoredRun | None:
        """Load the run, and the messages before `at` that are not cached. The root job has no `at`.

        The result tells only of `job_id`, if that is given. It is None if the run does not exist.
        """
        async with run.loading:  # So that parallel tool calls read the transcript once.
            if not run.reaches(at):
                return await self._load(run, at, job_id)
        return await self._load(run, at, job_id)

    def add_messages(self, run: RunState, by_position: Mapping[int, Message]) -> None:
        run.transcript.add(by_position)
        if self._runs.get(run.id) is run:
            size = _PER_RUN + len(run.context) + run.transcript.size
            self._memory.put(self._key(run), run, size)

    def clear(self) -> None:
        self._runs.clear()
        self._memory.clear()

    def drop(self, run: RunState) -> None:
        """Forget the run, apart from the messages that the conversation's next run takes over."""
        if self._runs.get(run.id) is run:
            del self._runs[run.id]
        if not run.first_position and self._memory.get(self._key(run)) is run:
            self._memory.remove(self._key(run))

    def _key(self, run: RunState) -> tuple[object, str]:
        return self._owner, run.conversation_id

    async def _load(
        self, run: RunState, at: int | None, job_id: int | None
    ) -> store.StoredRun | None:
        source, start = run.source, len(run.transcript.messages)
        wanted = store.Wanted(
            run.id, start, at, _BYTES_IN_A_BATCH, job_id, source.id if source else None
        )
        stored = store.read_run(await self._database.load_batched(store.load, wanted))
        if stored is not None and source is not None and stored.source != source.number:
            if run.source == source:
                run.transcript, run.source, run.snapshot, run.trace = Transcript(), None, None, None
            return await self._load(run, at, job_id)
        if stored is not None:
            run.trace = stored.trace or run.trace
        if stored is None or stored.summary.state != "running":
            self.drop(run)
            return stored

        run.source = _Source(run.id, stored.number)
        run.first_position = stored.first_position
        run.started = time.monotonic() - stored.age
        run.context = stored.context
        run.budget, run.has_cap = stored.budget, stored.has_cap
        run.is_child, run.options, run.owner = stored.is_child, stored.options, stored.owner
        # A hand-off clears the stored prompt snapshot, so that the next agent takes its own.
        run.snapshot = None if stored.snapshot is None else read_snapshot(stored.snapshot)
        run.refused, run.unchecked = stored.refused, stored.unchecked
        run.transcript.withheld.update(stored.withheld)
        self.add_messages(run, stored.messages)

        if job_id is None or stored.awaits(job_id):
            if at is None:
                await self._read_first(run, stored)
            else:
                await self._read_pages(run, stored, at)
        return stored

    async def _read_first(self, run: RunState, stored: store.StoredRun) -> None:
        """Read what the run begins with, unless that is past the limit."""
        transcript, unread = run.transcript, 0
        if (start := len(transcript.messages)) < stored.length:
            unread = await self._database.run(store.transcript_size(run.conversation_id, start))
        run.is_too_large = transcript.size + unread > MAX_TRANSCRIPT_BYTES
        if not run.is_too_large:
            await self._read_pages(run, stored, stored.length, MAX_TRANSCRIPT_BYTES)
            run.is_too_large = transcript.size > MAX_TRANSCRIPT_BYTES

    async def _read_pages(
        self, run: RunState, stored: store.StoredRun, until: int, most_bytes: float = math.inf
    ) -> None:
        transcript = run.transcript
        while (start := len(transcript.messages)) < until and transcript.size <= most_bytes:
            page = store.load_page(run.id, stored.number, start, until)
            bodies, withheld = await self._database.run(page)
            async with time_to_encode(bodies) or nullcontext():
                messages = store.by_position(json.loads(bodies))
            if not messages or run.transcript is not transcript:
                return  # The conversation was deleted, or the run has moved on to its calls.
            transcript.withheld.update(withheld)
            self.add_messages(run, messages)
