"""Deriving events from the rows of runs, messages, approvals and drafts."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from stepwell.agents.approvals.approval import Approval
from stepwell.agents.events.cursor import EventCursor
from stepwell.agents.events.event import (
    ApprovalDecidedEvent,
    ApprovalRequestedEvent,
    Event,
    MessageEvent,
    ResetEvent,
    RunEndedEvent,
    TextEvent,
    ToolCallEvent,
    ToolResultEvent,
)
from stepwell.agents.models import Message, ToolCall
from stepwell.agents.runs.store import RunSummary
from stepwell.agents.visibility.failures import told_of_run
from stepwell.agents.visibility.messages import for_reader

_EventClass = Callable[..., Event]

Unread = Mapping[str, Any]
"""One run, as the SQL function `unread_of` returns it."""


class EventBuilder:
    """Builds the events after a cursor, in an order that depends only on the rows."""

    def __init__(self, cursor: EventCursor) -> None:
        self.cursor = cursor
        self.events: list[Event] = []
        self._run_id = ""

    def add_run(self, run: Unread) -> bool:
        """Add the run's events as far as its rows allow. Returns whether its end was reached."""
        self._run_id = run["id"]
        if run["number"] != self.cursor.run:
            self.cursor = EventCursor(run["number"], change=self.cursor.change)
        summary = RunSummary.read(run["summary"])
        if summary.state == "queued" or (run["length"] is not None and not self._add_messages(run)):
            return False
        if summary.state == "running":
            self._add_draft(run["draft"] or [])
            return False
        self._reset()
        self._add(
            EventCursor(run["number"] + 1, change=self.cursor.change),
            RunEndedEvent,
            text=told_of_run(summary),
            state=summary.state,
            reason=summary.reason,
            output=run["output"],
        )
        return True

    def _add_messages(self, run: Unread) -> bool:
        messages, changes = run["messages"] or {}, _changes(run, self.cursor.change)
        while True:
            position = run["first_position"] + self.cursor.message
            while changes and changes[0][2]["position"] <= position:
                number, kind, row = changes.pop(0)
                self._add(self.cursor._replace(change=number), kind, approval=Approval.read(row))
            if position >= run["length"]:
                return True
            if (body := messages.get(str(position))) is None:
                return False
            if position not in run["withheld"]:
                self._add_message(for_reader(_paired(Message.from_json(body), position, run)))
                continue
            self._reset()
            # A check can release only the last reply, and a draft means that another is coming.
            is_last = run["last_reply"] == position and not run["draft"]
            if is_last and run["summary"]["state"] == "running":
                return False
            self.cursor = self.cursor.past_message()

    def _add_message(self, message: Message) -> None:
        if self.cursor.part == 0:
            text = message.text if message.role == "assistant" else ""
            if not self.cursor.shows_start_of(text):
                self._reset()
            self._add_text(text[self.cursor.shown :], stream=0)

        kind: _EventClass = ToolResultEvent if message.role == "tool" else MessageEvent
        parts: list[tuple[_EventClass, dict[str, Any]]] = [
            (
                kind,
                {"message": message, "text": "" if message.role == "assistant" else message.text},
            )
        ]
        parts += [(ToolCallEvent, {"call": call}) for call in message.tool_calls]
        before, past = self.cursor, self.cursor.past_message()
        for count, (kind, fields) in enumerate(parts if message.role != "note" else (), 1):
            if count > before.part:
                after = past if count == len(parts) else before.cleared()._replace(part=count)
                self._add(after, kind, **fields)
        self.cursor = past

    def _add_draft(self, blocks: list[tuple[int, int, str]]) -> None:
        if not blocks or blocks[0][0] != self.cursor.stream:
            self._reset()
        more = ""
        for _, start, literal in blocks:
            reached = self.cursor.shown + len(more)
            if start <= reached:  # A gap means that a database crash has emptied `drafts`.
                more += json.loads(literal)[reached - start :]
        if more:
            self._add_text(more, blocks[0][0])

    def _add_text(self, text: str, stream: int) -> None:
        if text:
            self._add(self.cursor.showing(text, stream), TextEvent, text=text)

    def _reset(self) -> None:
        if self.cursor.shown:
            self._add(self.cursor.cleared(), ResetEvent)

    def _add(self, cursor: EventCursor, kind: _EventClass, **fields: Any) -> None:
        self.cursor = cursor
        self.events.append(kind(cursor=str(cursor), run_id=self._run_id, **fields))


def _changes(run: Unread, after: int) -> list[tuple[int, _EventClass, Mapping[str, Any]]]:
    kinds: dict[str, _EventClass] = {
        "asked_as": ApprovalRequestedEvent,
        "decided_as": ApprovalDecidedEvent,
    }
    return sorted(
        (row[column], kind, row)
        for row in run["approvals"] or ()
        for column, kind in kinds.items()
        if (row[column] or 0) > after
    )


def _paired(message: Message, position: int, run: Unread) -> Message:
    """Fill in the call of a cancelled call's result, which the database writes without it."""
    if message.role != "tool" or message.call_id is not None:
        return message
    reply_at = position
    while (reply := run["messages"].get(str(reply_at))) and reply["role"] == "tool":
        reply_at -= 1
    if reply is None:
        reply_at, reply = run["caller"]
    call = ToolCall.from_json(reply["tool_calls"][position - reply_at - 1])
    return Message.tool(call, message.text, is_error=True)
