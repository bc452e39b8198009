"""Deriving events from the rows of runs, messages, approvals and drafts."""

import json
from collections.abc import Mapping
from typing import Any

from stepwell.agents.approvals.approval import Approval
from stepwell.agents.events.event import Event, EventCursor, EventType
from stepwell.agents.models import Message
from stepwell.agents.runs.store import Summary

Unread = Mapping[str, Any]
"""One run, as the database's `unread_of` gives it."""


class EventBuilder:
    """The events after a cursor. Their order follows from the rows, not from when one looks."""

    def __init__(self, cursor: EventCursor) -> None:
        self.cursor = cursor
        self.events: list[Event] = []
        self._run_id = ""

    def tell_run(self, run: Unread) -> bool:
        """Go as far as the rows allow, and say whether that is past the run's end."""
        self._run_id = run["id"]
        if run["number"] != self.cursor.run:
            self.cursor = EventCursor(run["number"], change=self.cursor.change)
        summary = Summary.read(run["summary"])
        if summary.state == "queued" or (run["length"] is not None and not self._tell_all(run)):
            return False
        if summary.state == "running":
            self._tell_draft(run["draft"] or [])
            return False
        self._take_back()
        self._tell(
            EventCursor(run["number"] + 1, change=self.cursor.change),
            "run_ended",
            text=summary.detail,
            state=summary.state,
            reason=summary.reason,
            output=run["output"],
        )
        return True

    def _tell_all(self, run: Unread) -> bool:
        messages, changes = run["messages"] or {}, _changes(run, self.cursor.change)
        while (position := run["first_position"] + self.cursor.message) < run["length"]:
            while changes and changes[0][2]["position"] <= position:
                number, kind, row = changes.pop(0)
                self._tell(self.cursor._replace(change=number), kind, approval=Approval.read(row))
            if (body := messages.get(str(position))) is None:
                return False
            if position not in run["withheld"]:
                self._tell_message(_paired(Message.from_json(body), position, run))
                continue
            self._take_back()
            # A check can release only the last reply, and a draft means that another is coming.
            is_last = run["last_reply"] == position and not run["draft"]
            if is_last and run["summary"]["state"] == "running":
                return False
            self.cursor = self.cursor.past_message()
        return True

    def _tell_message(self, message: Message) -> None:
        if self.cursor.part == 0:
            text = message.text if message.role == "assistant" else ""
            if not self.cursor.shows_start_of(text):
                self._take_back()
            self._show(text[self.cursor.shown :], stream=0)

        kind: EventType = "tool_result" if message.role == "tool" else "message"
        parts: list[tuple[EventType, dict[str, Any]]] = [
            (
                kind,
                {"message": message, "text": "" if message.role == "assistant" else message.text},
            )
        ]
        parts += [("tool_call", {"call": call}) for call in message.tool_calls]
        told, past = self.cursor, self.cursor.past_message()
        for count, (kind, fields) in enumerate(parts if message.role != "note" else (), 1):
            if count > told.part:
                after = past if count == len(parts) else told.cleared()._replace(part=count)
                self._tell(after, kind, **fields)
        self.cursor = past

    def _tell_draft(self, blocks: list[tuple[int, int, str]]) -> None:
        if not blocks or blocks[0][0] != self.cursor.stream:
            self._take_back()
        more = ""
        for _, start, literal in blocks:
            reached = self.cursor.shown + len(more)
            if start <= reached:  # Or else a crash has emptied the table in between.
                more += json.loads(literal)[reached - start :]
        if more:
            self._show(more, blocks[0][0])

    def _show(self, text: str, stream: int) -> None:
        if text:
            self._tell(self.cursor.showing(text, stream), "text", text=text)

    def _take_back(self) -> None:
        if self.cursor.shown:
            self._tell(self.cursor.cleared(), "reset")

    def _tell(self, cursor: EventCursor, kind: EventType, **fields: Any) -> None:
        self.cursor = cursor
        self.events.append(Event(str(cursor), kind, self._run_id, **fields))


def _changes(run: Unread, after: int) -> list[tuple[int, EventType, Mapping[str, Any]]]:
    kinds: dict[str, EventType] = {
        "asked_as": "approval_requested",
        "decided_as": "approval_decided",
    }
    return sorted(
        (row[column], kind, row)
        for row in run["approvals"] or ()
        for column, kind in kinds.items()
        if (row[column] or 0) > after
    )


def _paired(message: Message, position: int, run: Unread) -> Message:
    """The database writes a cancelled call's result without knowing the call."""
    if message.role != "tool" or message.call_id is not None:
        return message
    reply_at = position
    while (reply := run["messages"].get(str(reply_at))) and reply["role"] == "tool":
        reply_at -= 1
    if reply is None:
        reply_at, reply = run["caller"]
    call = Message.from_json(reply).tool_calls[position - reply_at - 1]
    return Message.tool(call, message.text, is_error=True)
