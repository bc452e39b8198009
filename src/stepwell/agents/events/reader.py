"""Reading a conversation's events as they happen. All of a process's readers share one query."""

import json
from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

from stepwell.agents.events.builder import EventBuilder
from stepwell.agents.events.cursor import EventCursor
from stepwell.agents.events.event import Event
from stepwell.errors import NotFound
from stepwell.queue.db.statement import Rows, Statement, scalar
from stepwell.runtime.connections.database import Database
from stepwell.runtime.connections.hints import Topic

_CHANNEL: Statement[str] = Statement("select {schema}.events_channel()", {}, scalar)


class _Reader(NamedTuple):
    conversation: str
    agent: str | None
    run_id: str | None
    cursor: EventCursor


class _News(NamedTuple):
    events: list[Event]
    cursor: EventCursor
    is_over: bool


class EventReader:
    """Iterates over a conversation's events for ever, or over a run's and its continuations'."""

    def __init__(
        self,
        database: Database,
        conversation_id: str,
        after: str | None,
        *,
        agent: str | None = None,
        run_id: str | None = None,
    ) -> None:
        self._database = database
        self._topic = Topic(_CHANNEL, conversation_id)
        self._reader = _Reader(conversation_id, agent, run_id, EventCursor.read(after))
        self._is_over = False

    async def __aiter__(self) -> AsyncIterator[Event]:
        while not self._is_over:
            for event in await self._next_events():
                yield event

    def __iter__(self) -> Iterator[Event]:
        self._database.refuse_to_block("events")
        while not self._is_over:
            yield from self._database.block_on(self._next_events())

    async def _next_events(self) -> list[Event]:
        reader = self._reader
        if (news := await self._database.watch(_poll_query, reader, None, self._topic)) is None:
            raise await self._database.explained(_not_found(reader))
        self._reader, self._is_over = reader._replace(cursor=news.cursor), news.is_over
        return news.events


def _not_found(reader: _Reader) -> NotFound:
    what = f"run {reader.run_id}" if reader.run_id else f"conversation {reader.conversation!r}"
    if reader.agent is None:
        return NotFound(f"there is no {what}: it was deleted, or is not yet committed")
    return NotFound(
        f"{reader.agent} has no {what}: it was deleted, is not yet committed, or is another agent's"
    )


def _poll_query(readers: list[_Reader]) -> Statement[dict[_Reader, _News | None]]:
    def read(rows: Rows) -> dict[_Reader, _News | None]:
        found = {
            reader: None if row is None else _news(reader, row)
            for reader, (row,) in zip(readers, rows, strict=True)
        }
        return {
            reader: news
            for reader, news in found.items()
            if news is None or news.is_over or news.cursor != reader.cursor
        }

    wanted = [{**reader._asdict(), **reader.cursor._asdict(), "cursor": None} for reader in readers]
    return Statement(
        "select * from {schema}.read_events(%(readers)s)", {"readers": json.dumps(wanted)}, read
    )


def _news(reader: _Reader, row: str) -> _News:
    unread, builder = json.loads(row), EventBuilder(reader.cursor)
    for run in unread["runs"] or ():
        # A run that was cancelled while queued may lie between a run and its continuation.
        if run["length"] is None and reader.run_id not in (None, run["id"]):
            builder.cursor = EventCursor(run["number"] + 1, change=builder.cursor.change)
        elif not builder.add_run(run):
            break
    is_over = unread["last"] is not None and builder.cursor.run > unread["last"]
    return _News(builder.events, builder.cursor, is_over)
