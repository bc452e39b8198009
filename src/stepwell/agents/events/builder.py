"""Deriving events from the rows of runs, messages, approvals, drafts and emitted values."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from stepwell.agents.approvals.approval import Approval
from stepwell.agents.events.cursor import EventCursor
from stepwell.agents.events.event import (
    ApprovalDecidedEvent,
    ApprovalRequestedEvent,
    DataEvent,
    Event,
    MessageEvent,
    ResetEvent,
    RunEndedEvent,
    TextEvent,
    ToolCallEvent,
    ToolResultEvent,
    WaitingEvent,
)
from stepwell.agents.events.unread import UnreadRun
from stepwell.agents.models import Message, ToolCall
from stepwell.agents.visibility import end_users
from stepwell.agents.visibility.failures import told_of_run
from stepwell.agents.visibility.messages import for_reader

_EventClass = Callable[..., Event]


def text_after(shown: int, blocks: Iterable[tuple[int, str]]) -> str:
    """What a draft's blocks, each with its start, add to the characters that were shown."""
    more = ""
    for start, text in blocks:
        reached = shown + len(more)
        if start <= reached:  # A gap means that a database crash has emptied `drafts`.
            more += text[reached - start :]
    return more


class EventBuilder:
    """Builds an operator's events of one run after a cursor, in an order that the rows decide."""

    def __init__(self, run: UnreadRun, cursor: EventCursor) -> None:
        is_within = run.number == cursor.run
        self.cursor = cursor if is_within else EventCursor(run.number, change=cursor.change)
        self.events: list[Event] = []
        self.streaming: tuple[str, str | None] | None = None
        """The ids of the run and of the message, if the events end within a draft."""
        self._run = run

    def build(self) -> bool:
        """Add the run's events as far as its rows allow. Returns whether its end was reached."""
        if self.cursor.waiting and not self._run.waits:
            self._add(self.cursor._replace(waiting=0), WaitingEvent)
        has_ended = self._add_rows()
        if self._run.waits and not self.cursor.waiting:
            self._add(self.cursor._replace(waiting=1), WaitingEvent, text=end_users.WAITS_FOR_CAP)
        return has_ended

    def _add_rows(self) -> bool:
        run = self._run
        if run.summary.state == "queued" or not self._add_messages():
            return False
        if run.summary.state == "running":
            self._add_draft()
            return False
        self._reset()
        after = EventCursor(run.number + 1, change=self.cursor.change)
        self._add(after, RunEndedEvent, state=run.summary.state, **self._ending())
        return True

    def _shown(self, message: Message, position: int) -> Message | None:
        return None if message.role == "note" else message

    def _must_wait_at(self, message: Message) -> bool:
        return False

    def _edited_call(self, message: Message, position: int) -> ToolCall | None:
        return None

    def _approval(self, approval: Approval) -> Approval:
        return approval

    def _ending(self) -> dict[str, Any]:
        summary = self._run.summary
        return {"text": told_of_run(summary), "reason": summary.reason, "output": self._run.output}

    def _message_id(self) -> str | None:
        return None

    def _add_messages(self) -> bool:
        run = self._run
        while run.length is not None:
            position = run.first_position + self.cursor.message
            if not self._add_up_to(position):
                return False
            if position >= run.length:
                break
            if (message := run.read(position)) is None:
                return False
            is_withheld = position in run.withheld
            if is_withheld:
                self._reset()
            if run.may_release(position) if is_withheld else self._must_wait_at(message):
                # The step that decides may itself emit, or wait for an approval.
                self._add_up_to(run.length)
                return False
            if not is_withheld and (shown := self._shown(for_reader(message), position)):
                self._add_message(shown, self._edited_call(message, position))
            else:
                self._reset()
                self.cursor = self.cursor.past_message()
        return True

    def _add_up_to(self, position: int) -> bool:
        """Add what comes before the message at `position`. False if the rows lack some of that."""
        run = self._run
        while run.changes and run.changes[0].row["position"] <= position:
            number, is_decision, row = run.changes.popleft()
            kind: _EventClass = ApprovalDecidedEvent if is_decision else ApprovalRequestedEvent
            approval = self._approval(Approval.read(row))
            self._add(self.cursor._replace(change=number), kind, approval=approval)
        while run.emitted and run.emitted[0].position <= position:
            number, at, call, value = run.emitted.popleft()
            call_id = None if call is None else run.caller_of(at)[0].tool_calls[call].id
            self._add(self.cursor._replace(emitted=number), DataEvent, data=value, call_id=call_id)
        return bool(run.emitted) or not run.has_more_emitted

    def _add_message(self, message: Message, edited: ToolCall | None) -> None:
        if self.cursor.part == 0:
            text = message.text if message.role == "assistant" else ""
            if not self.cursor.shows_start_of(text):
                self._reset()
            self._add_text(text[self.cursor.shown :], stream=0)

        kind: _EventClass = ToolResultEvent if message.role == "tool" else MessageEvent
        said = "" if message.role == "assistant" else message.text
        parts: list[tuple[_EventClass, dict[str, Any]]] = [
            (kind, {"message": message, "text": said, "call": edited})
        ]
        parts += [(ToolCallEvent, {"call": call}) for call in message.tool_calls]
        before, past = self.cursor, self.cursor.past_message()
        for count, (kind, fields) in enumerate(parts, 1):
            if count > before.part:
                after = past if count == len(parts) else before.cleared()._replace(part=count)
                self._add(after, kind, message_id=message.id, **fields)
        self.cursor = past

    def _add_draft(self) -> None:
        blocks = self._run.draft
        if not blocks or blocks[0][0] != self.cursor.stream:
            self._reset()
        if blocks:
            texts = ((start, json.loads(literal)) for _, start, literal in blocks)
            self._add_text(text_after(self.cursor.shown, texts), blocks[0][0])
            if self.cursor.stream == blocks[0][0]:
                self.streaming = self._run.id, self._message_id()

    def _add_text(self, text: str, stream: int) -> None:
        if text:
            after = self.cursor.showing(text, stream)
            self._add(after, TextEvent, text=text, message_id=self._message_id())

    def _reset(self) -> None:
        if self.cursor.shown:
            self._add(self.cursor.cleared(), ResetEvent, message_id=self._message_id())

    def _add(self, cursor: EventCursor, kind: _EventClass, **fields: Any) -> None:
        self.cursor = cursor
        self.events.append(kind(cursor=str(cursor), run_id=self._run.id, **fields))


class UserEventBuilder(EventBuilder):
    """Builds an end user's events. The database has left out the drafts that are not for users."""

    def _shown(self, message: Message, position: int) -> Message | None:
        message_id, place = self._message_id(), f"{self._run.number}-{self.cursor.message}"
        match message.role:
            case "user" if self._run.has_passed(position):
                first_id = self._run.inherited_id if self.cursor.message == 0 else None
                return end_users.user_message(message, first_id or message_id, place)
            case "assistant":
                return end_users.reply(message, message_id)
            case "tool":
                return end_users.result(message, *self._run.caller_of(position), message_id, place)
        return None

    def _must_wait_at(self, message: Message) -> bool:
        return message.role == "user" and self._run.is_with_guard

    def _edited_call(self, message: Message, position: int) -> ToolCall | None:
        if message.role != "tool":
            return None
        return end_users.edited_call(message, *self._run.caller_of(position))

    def _approval(self, approval: Approval) -> Approval:
        return end_users.approval(approval, self._run.summary)

    def _ending(self) -> dict[str, Any]:
        return {"text": end_users.ending(self._run.summary)}

    def _message_id(self) -> str:
        return f"{self._run.id}.{self.cursor.message}"
