"""A node's cache of the runs whose steps it has run, so that most steps read nothing.

Only committed messages are added, and a transcript only grows, so a cached transcript is never
wrong: at worst it lacks the latest messages. A hand-off can outdate a cached prompt snapshot.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from stepwell.agents import ids
from stepwell.agents.models import Message
from stepwell.agents.runs import store
from stepwell.agents.runs.prompt_snapshot import PromptSnapshot, read_snapshot
from stepwell.agents.runs.transcript import Transcript
from stepwell.runtime.connections.database import Database

# A run that ends on another node stays cached until it is evicted as the least recently used.
_MAX_CHARACTERS = 32 * 2**20
_PER_RUN = 4000


class RunState:
    def __init__(self, run_id: str) -> None:
        self.id = run_id
        self.conversation_id = ids.conversation_of(run_id)
        self.transcript = Transcript()
        self.loading = asyncio.Lock()
        self.number: int | None = None
        """Tells this run from a deleted one that had the same key, and therefore the same id."""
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
        self.missing_since: dict[str, float] = {}
        """When this node found that no node has a worker which the run needs."""
        self.counted = 0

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
        return self.snapshot is not None and len(self.transcript.messages) >= position


class RunCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._runs: OrderedDict[str, RunState] = OrderedDict()
        self._characters = 0
        database.on_redirect.append(self.clear)

    def get(self, run_id: str) -> RunState:
        if (run := self._runs.get(run_id)) is None:
            run = self._runs[run_id] = RunState(run_id)
        self._runs.move_to_end(run_id)
        return run

    async def refresh(self, run: RunState) -> store.StoredRun | None:
        """Load what the cached state lacks. Returns None if the run does not exist."""
        async with run.loading:  # So that parallel tool calls read the transcript once.
            stored = await self._load(run)
            if stored is not None and run.number not in (None, stored.number):
                run.transcript, run.snapshot, run.trace = Transcript(), None, None
                stored = await self._load(run)
            if stored is not None:
                run.number = stored.number
                run.trace = stored.trace or run.trace
            if stored is None or stored.summary.state != "running":
                self.drop(run)
                return stored
            run.first_position = stored.first_position
            run.started = time.monotonic() - stored.age
            run.context = stored.context
            run.budget = stored.budget
            run.is_child, run.options = stored.is_child, stored.options
            # A hand-off clears the stored prompt snapshot, so that the next agent takes its own.
            run.snapshot = None if stored.snapshot is None else read_snapshot(stored.snapshot)
            run.refused, run.unchecked = stored.refused, stored.unchecked
            run.transcript.withheld.update(stored.withheld)
            self.add_messages(run, stored.messages)
            return stored

    def add_messages(self, run: RunState, by_position: Mapping[int, Message]) -> None:
        run.transcript.add(by_position)
        if self._runs.get(run.id) is run:
            size = _PER_RUN + len(run.context) + run.transcript.characters
            self._characters += size - run.counted
            run.counted = size
            while self._characters > _MAX_CHARACTERS and len(self._runs) > 1:
                self.drop(next(iter(self._runs.values())))

    def clear(self) -> None:
        self._runs.clear()
        self._characters = 0

    def drop(self, run: RunState) -> None:
        if self._runs.get(run.id) is run:
            self._characters -= self._runs.pop(run.id).counted

    async def _load(self, run: RunState) -> store.StoredRun | None:
        wanted = run.id, len(run.transcript.messages)
        return store.read_run(await self._database.load_batched(store.load, wanted))
