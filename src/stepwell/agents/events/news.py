"""The statements that fetch what readers have yet to see, and the events that their rows give."""

import json
from collections import defaultdict
from typing import NamedTuple

from stepwell.agents.events.builder import EventBuilder, UserEventBuilder, text_after
from stepwell.agents.events.cursor import EventCursor
from stepwell.agents.events.event import Event, TextEvent
from stepwell.agents.events.unread import UnreadRun
from stepwell.agents.visibility.end_users import Audience
from stepwell.queue.db.statement import Rows, Statement, column, scalar


class Reader(NamedTuple):
    """Readers that are equal share their news, so all that decides the news is a field."""

    conversation: str
    agent: str | None
    run_id: str | None
    audience: Audience
    cursor: EventCursor

    def at(self, cursor: EventCursor) -> "Reader":
        return Reader(*self[:-1], cursor)


class Place(NamedTuple):
    """Where a reading has left its reader."""

    hash: str
    """The conversation's, as the log of changes has it."""
    streaming: tuple[str, str | None] | None = None
    """The ids of the run and of the message, if the reader is within a draft."""
    must_poll: bool = False
    """Whether an event could come of a change that is not logged."""


class News(NamedTuple):
    events: list[Event]
    reader: Reader
    """The reader once it has had the events."""
    place: Place
    is_over: bool = False


def read_rows(readers: list[Reader]) -> Statement[list[str | None]]:
    """A row for each reader, which is None if its conversation or run does not exist."""
    wanted = [{**reader._asdict(), **reader.cursor._asdict(), "cursor": None} for reader in readers]
    sql = "select * from {schema}.read_events(%(readers)s)"
    return Statement(sql, {"readers": json.dumps(wanted)}, column)


def news_in(row: str, reader: Reader) -> News:
    unread, cursor = json.loads(row), reader.cursor
    events: list[Event] = []
    place = Place(unread["hash"])
    builder_class = EventBuilder if reader.audience == "operator" else UserEventBuilder
    for stored in unread["runs"] or ():
        run = UnreadRun(stored, cursor.change)
        # A run that was cancelled while queued may lie between a run and its continuation.
        if run.length is None and reader.run_id not in (None, run.id):
            cursor = EventCursor(run.number + 1, change=cursor.change)
            continue
        builder = builder_class(run, cursor)
        has_ended = builder.build()
        events, cursor = events + builder.events, builder.cursor
        if not has_ended:
            must_poll = reader.audience == "user" and (run.is_with_guard or run.may_wait)
            place = Place(place.hash, builder.streaming, must_poll)
            break
    is_over = unread["last"] is not None and cursor.run > unread["last"]
    return News(events, reader.at(cursor), place, is_over)


def read_more_text(readers: list[tuple[Reader, Place]]) -> Statement[dict[Reader, News]]:
    """The news of readers that are within a draft. It leaves out those whose draft is gone."""

    def read(rows: Rows) -> dict[Reader, News]:
        blocks: dict[int, list[tuple[int, str]]] = defaultdict(list)
        for index, start, text in json.loads(scalar(rows)):
            blocks[index].append((start, text))
        return {readers[at][0]: _more_text(*readers[at], found) for at, found in blocks.items()}

    wanted = [(each.conversation, each.cursor.stream, each.cursor.shown) for each, _ in readers]
    return Statement(
        "select {schema}.read_drafts(%(wanted)s)", {"wanted": json.dumps(wanted)}, read
    )


def _more_text(reader: Reader, place: Place, blocks: list[tuple[int, str]]) -> News:
    if place.streaming is None or not (text := text_after(reader.cursor.shown, blocks)):
        return News([], reader, place)
    run_id, message_id = place.streaming
    cursor = reader.cursor.showing(text, reader.cursor.stream)
    event = TextEvent(cursor=str(cursor), run_id=run_id, text=text, message_id=message_id)
    return News([event], reader.at(cursor), place)
