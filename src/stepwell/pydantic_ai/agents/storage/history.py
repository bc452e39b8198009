"""Pydantic AI's message history, rebuilt from our transcript.

Each reply of a durable agent carries a record of how its turn changed that history:

| Key      | Meaning                                                                              |
|----------|--------------------------------------------------------------------------------------|
| at       | When the turn ended, in milliseconds: the time of all that it added                  |
| earlier  | All that comes before the request, unless that is the history as it was              |
| request  | The request. Unless it lists its parts, they are the messages since the last reply   |
| response | The response. Unless it lists its parts, they are the reply's                        |

A message is stored as the fields in which it differs from the last one of its kind. Whatever is
stored already is referred to by its key, which is a position in the transcript and a number: a part
by one key, and a span of messages by two. So a history processor costs only what it writes.
"""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeAlias

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolReturnPart,
)

from stepwell.agents import Message
from stepwell.pydantic_ai.agents.storage import forms
from stepwell.pydantic_ai.agents.storage.forms import Json
from stepwell.pydantic_ai.agents.storage.results import parts_of
from stepwell.pydantic_ai.models.replies import response_of

Key: TypeAlias = tuple[int, int]

NOT_INHERITED = ("parts", "usage", "timestamp")
_OF_THE_RUN = ("run_id", "conversation_id")


class Entry(NamedTuple):
    key: Key
    message: ModelMessage


class History:
    """The objects are this instance's own, so Pydantic AI and its hooks may change them.

    Attributes:
        entries: The history up to the last reply.
        parts: Every part that a message of the user, a note or a tool's result stands for.
        unsent: The keys of the parts that have come since the last reply, in their usual order.
    """

    def __init__(self, transcript: Sequence[Message], hidden: Collection[int], now: datetime):
        self.now = now
        self.entries: list[Entry] = []
        self.parts: dict[Key, ModelRequestPart] = {}
        self.unsent: list[Key] = []
        self.fields = Fields()
        self._hidden = hidden
        for at, message in enumerate(transcript):
            if message.role != "assistant":
                self._add_parts(at, message)
            elif record := forms.data_of(message):
                self._apply(at, message, record)
            else:
                self._add_foreign(at, message)
        self.entries = [entry for entry in self.entries if entry.message.parts or not hidden]

    @property
    def messages(self) -> list[ModelMessage]:
        return [entry.message for entry in self.entries]

    def _add_parts(self, at: int, message: Message) -> None:
        if at not in self._hidden:
            for number, part in enumerate(parts_of(message)):
                self.parts[at, number] = forms.stamped(part, self.now)
                self.unsent.append((at, number))
            self.unsent.sort(key=lambda key: not isinstance(self.parts[key], ToolReturnPart))

    def _add_foreign(self, at: int, reply: Message) -> None:
        """Add a reply that a step appended, that was stopped, or that another agent gave."""
        if self.unsent:
            request = ModelRequest([self.parts[key] for key in self.unsent], timestamp=self.now)
            self.entries.append(Entry((at, 0), request))
            self.unsent = []
        if at not in self._hidden:
            response = replace(_response_of(reply), timestamp=self.now)
            response.state = "interrupted" if reply.partial else "complete"
            self.entries.append(Entry((at, 1), response))

    def _apply(self, at: int, reply: Message, record: Json) -> None:
        time, number = datetime.fromtimestamp(record["at"] / 1000, UTC), 0
        for key in self.unsent:
            self.parts[key] = forms.stamped(self.parts[key], time)

        def entry(stored: Json, kind: str) -> Entry:
            nonlocal number
            number += 1
            return Entry((at, number), self._load(stored, kind, time))

        if "earlier" in record:
            by_key, self.entries = sorted(self.entries, key=lambda each: each.key), []
            for item in record["earlier"]:
                if isinstance(item, dict):
                    self.entries.append(entry(item, item["kind"]))
                else:
                    first, last = map(tuple, item)
                    self.entries += [each for each in by_key if first <= each.key <= last]
        if "request" in record:
            self.entries.append(entry({"parts": self.unsent, **record["request"]}, "request"))
        if "response" in record:
            _, response = added = entry(record["response"], "response")
            if at not in self._hidden:
                if "parts" not in record["response"]:
                    response.parts = _response_of(reply).parts
                self.entries.append(added)
        self.unsent = []

    def _load(self, stored: Json, kind: str, time: datetime) -> ModelMessage:
        fields = self.fields.read(stored, kind)
        instructions = fields.pop("instructions", None)  # It is long, and needs no validation.
        listed = fields.pop("parts", ()) if kind == "request" else ()
        message = forms.load_message(fields)
        if "timestamp" not in stored:
            message.timestamp = time
        if isinstance(message, ModelRequest):
            message.instructions = instructions
            message.parts = [part for item in listed for part in self._part(item, time)]
        return message

    def _part(self, item: Any, time: datetime) -> list[ModelRequestPart]:
        """There is no part for a key whose message is hidden."""
        if isinstance(item, dict):
            return [forms.stamped(part, time) for part in forms.load_parts([item])]
        part = self.parts.get((item[0], item[1]))
        return [] if part is None else [part]


class Fields:
    """The fields of the last request and of the last response, which the next ones inherit."""

    def __init__(self) -> None:
        self._last: dict[str, Json] = {kind: {"kind": kind} for kind in ("request", "response")}

    def read(self, stored: Json, kind: str) -> Json:
        whole = forms.changed(self._last[kind], stored)
        self._last[kind] = forms.changed(whole, dict.fromkeys(NOT_INHERITED))
        if kind == "request":
            self._last["response"] |= {name: whole.get(name) for name in _OF_THE_RUN}
        return whole

    def write(self, whole: Json) -> Json:
        stored = forms.changes(self._last[whole["kind"]], whole)
        self.read(stored, whole["kind"])
        return stored


def _response_of(reply: Message) -> ModelResponse:
    response = response_of(reply)
    for call in response.tool_calls:
        call.args = deepcopy(call.args)  # They are the node's cached ones.
    return response
