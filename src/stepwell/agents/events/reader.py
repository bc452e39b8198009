"""Reading a conversation's events as they happen."""

import json
import re
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from typing import NamedTuple, get_args

from stepwell.agents.events.cursor import EventCursor
from stepwell.agents.events.event import Event
from stepwell.agents.events.feed import EventFeed
from stepwell.agents.events.news import Reader, news_in, read_rows
from stepwell.agents.events.unread import UnreadRun
from stepwell.agents.models import Attachment, Message
from stepwell.agents.visibility.end_users import Audience
from stepwell.errors import NotFound
from stepwell.queue import checks
from stepwell.runtime.connections.database import Database

_FILE_REFERENCE = re.compile(r"(\d{1,18})-(\d{1,9})-(\d{1,9})", re.ASCII)
"""A run's number, a message's index in that run, and an attachment's index in that message."""
_PAST_ALL_VALUES = 2**31 - 1


class History(NamedTuple):
    """The events so far. Streamed text that has no `message` event yet comes last."""

    events: list[Event]
    cursor: str
    """Where to follow on from, even if there are no events."""

    @property
    def messages(self) -> list[Message]:
        """The messages of a reading from the start. Their calls have the arguments that ran."""
        messages: list[Message] = []
        reply_at = 0
        for event in self.events:
            if event.message is None:
                continue
            if event.message.tool_calls:
                reply_at = len(messages)
            elif event.call is not None:
                calls = list(messages[reply_at].tool_calls)
                calls[len(messages) - reply_at - 1] = event.call
                messages[reply_at] = replace(messages[reply_at], tool_calls=calls)
            messages.append(event.message)
        return messages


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
        audience: Audience = "operator",
    ) -> None:
        require_audience(audience)
        self._database = database
        self._reader = Reader(conversation_id, agent, run_id, audience, EventCursor.read(after))
        self._is_over = False

    async def __aiter__(self) -> AsyncIterator[Event]:
        while not self._is_over:
            for event in await self._next_events():
                yield event

    def __iter__(self) -> Iterator[Event]:
        self._database.refuse_to_block("events")
        while not self._is_over:
            yield from self._database.block_on(self._next_events())

    async def so_far(self) -> History:
        """Read the events up to now, without waiting for more. Iteration goes on from there."""
        events: list[Event] = []
        while True:
            before = self._reader
            news = news_in(await self._read_once(before), before)
            events += news.events
            self._reader, self._is_over = news.reader, news.is_over
            if news.is_over or news.reader.cursor.is_level_with(before.cursor):
                return History(events, str(news.reader.cursor))

    async def file(self, reference: str) -> Attachment:
        """Return an attachment, if the events of an end user have this reference to it."""
        if isinstance(reference, str) and (place := _FILE_REFERENCE.fullmatch(reference)):
            number, index, file_index = map(int, place.groups())
            # The values that a tool has emitted could fill the page before its result.
            cursor = EventCursor(number, index, emitted=_PAST_ALL_VALUES)
            reader = self._reader._replace(cursor=cursor, audience="user")
            row = await self._read_once(reader)
            shown = (event.message for event in news_in(row, reader).events if event.message)
            if any(file.reference == reference for each in shown for file in each.files):
                run = UnreadRun(json.loads(row)["runs"][0], 0)
                if message := run.read(run.first_position + index):
                    return message.attachments[file_index]
        conversation = self._reader.conversation
        raise NotFound(f"conversation {conversation!r} has no file {reference!r:.60}")

    async def _read_once(self, reader: Reader) -> str:
        [row] = await self._database.run(read_rows([reader]))
        if row is None:
            raise await self._database.explained(_not_found(reader))
        return row

    async def _next_events(self) -> list[Event]:
        if (news := await self._database.follow(EventFeed, self._reader)) is None:
            raise await self._database.explained(_not_found(self._reader))
        self._reader, self._is_over = news.reader, news.is_over
        return news.events


def require_audience(audience: Audience) -> None:
    checks.one_of("audience", audience, get_args(Audience))


def _not_found(reader: Reader) -> NotFound:
    what = f"run {reader.run_id}" if reader.run_id else f"conversation {reader.conversation!r}"
    if reader.agent is None:
        return NotFound(f"there is no {what}: it was deleted, or is not yet committed")
    return NotFound(
        f"{reader.agent} has no {what}: it was deleted, is not yet committed, or is another agent's"
    )
