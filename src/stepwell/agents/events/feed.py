"""Finding the news of all of a process's readers, at a cost that follows what has changed."""

import math
import time
from collections.abc import Collection
from itertools import takewhile

from stepwell.agents.events import news
from stepwell.agents.events.drafts import PAUSE
from stepwell.agents.events.news import News, Place, Reader
from stepwell.queue.db.statement import Statement, scalar
from stepwell.runtime.connections.pool import Runner

_CHANGES = "select * from {schema}.read_changes(%(since)s::pg_snapshot, %(xid)s::xid8, %(time)s)"
_SECONDS_PER_POLLED_READER = 0.002
"""The readers that must poll take turns, so that together they make some 500 reads a second."""


class EventFeed:
    """Reads for a reader until it has caught up, and then only once the log names its conversation.

    Each poll reads the log first. So whatever a reading has missed is in a later poll's changes.
    A poll may be cut short at any statement, and the readers that were due then stay due.
    """

    channel: Statement[str] = Statement("select {schema}.events_channel()", {}, scalar)

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._last_read: dict[str, object] = {"since": None, "xid": None, "time": None}
        """The snapshot and the anchor that `read_changes` last returned."""
        self._heard_at = -math.inf
        self._due: set[Reader] = set()
        self._due_for_text: set[Reader] = set()
        self._caught_up: dict[Reader, Place] = {}
        self._by_hash: dict[str, set[Reader]] = {}
        self._poll_at: dict[Reader, float] = {}

    def hear(self, payload: str) -> bool:
        if not self._by_hash.keys().isdisjoint(payload.split()):
            self._heard_at = time.monotonic()
            return True
        return bool(self._due)  # The hash of a reader that is being read may not be known yet.

    def expects_hint(self, reader: Reader) -> bool:
        """A draft's writer tells of its text and of its end, unless notifications do not arrive."""
        place = self._caught_up.get(reader)
        is_hearing = time.monotonic() - self._heard_at < 2 * PAUSE
        return is_hearing and place is not None and place.streaming is not None

    async def poll(
        self, waiting: Collection[Reader], arrived: list[Reader]
    ) -> dict[Reader, News | None]:
        """The news of the readers that have any. None stands for a conversation that is gone."""
        self._due.update(reader for reader in arrived if reader not in self._caught_up)
        await self._read_changes()
        self._take_turns()
        self._forget_those_who_left(waiting)

        found: dict[Reader, News | None] = {}
        if streaming := [(reader, self._caught_up[reader]) for reader in self._due_for_text]:
            found |= await self._runner.run(news.read_more_text(streaming))
            self._make_due(self._due_for_text - found.keys())
        if due := list(self._due):
            rows = await self._runner.run(news.read_rows(due))
            for reader, row in zip(due, rows, strict=True):
                found[reader] = None if row is None else news.news_in(row, reader)

        for reader in found:
            self._forget(reader)
        for reader, told in found.items():
            if told is not None and (reader not in self._due or _has_caught_up(reader, told)):
                self._remember(told.reader, told.place)
        self._due.clear()
        return {
            reader: told
            for reader, told in found.items()
            if told is None or told.is_over or told.reader != reader
        }

    async def _read_changes(self) -> None:
        known = self._last_read if self._caught_up else self._last_read | {"since": None}
        snapshot, xid, logged_at, changed, drafted = await self._runner.run(
            Statement(_CHANGES, known, lambda rows: rows[0])
        )
        self._last_read = {"since": snapshot, "xid": xid, "time": logged_at}
        self._make_due(list(self._caught_up) if changed is None else self._readers_of(changed))
        readers = self._readers_of(drafted or "")
        self._due_for_text.update(readers)
        self._make_due([reader for reader in readers if not self._caught_up[reader].streaming])

    def _readers_of(self, hashes: str) -> list[Reader]:
        return [reader for each in set(hashes.split()) for reader in self._by_hash.get(each, ())]

    def _take_turns(self) -> None:
        now = time.monotonic()
        self._make_due(list(takewhile(lambda reader: self._poll_at[reader] <= now, self._poll_at)))

    def _forget_those_who_left(self, waiting: Collection[Reader]) -> None:
        """A reader that comes back is then read in full, as a new one is."""
        self._due = {reader for reader in self._due if reader in waiting}
        are_many = len(self._caught_up) > 2 * len(waiting) + 100
        for reader in list(self._caught_up if are_many else self._due_for_text):
            if reader not in waiting:
                self._forget(reader)

    def _make_due(self, readers: Collection[Reader]) -> None:
        self._due.update(readers)
        for reader in readers:
            self._forget(reader)

    def _remember(self, reader: Reader, place: Place) -> None:
        self._forget(reader)
        self._caught_up[reader] = place
        self._by_hash.setdefault(place.hash, set()).add(reader)
        if place.must_poll:
            pause = len(self._poll_at) * _SECONDS_PER_POLLED_READER
            self._poll_at[reader] = time.monotonic() + pause

    def _forget(self, reader: Reader) -> None:
        if (place := self._caught_up.pop(reader, None)) is not None:
            self._due_for_text.discard(reader)
            self._poll_at.pop(reader, None)
            self._by_hash[place.hash].remove(reader)
            if not self._by_hash[place.hash]:
                del self._by_hash[place.hash]


def _has_caught_up(reader: Reader, told: News) -> bool:
    return not told.is_over and told.reader.cursor.is_level_with(reader.cursor)
