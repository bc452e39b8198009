"""Rebuilds the transcript in a request, and refuses one whose calls and results do not pair."""

import re
from collections.abc import Iterable
from dataclasses import replace

from stepwell.agents.models import Attachment, Message, ToolCall
from stepwell.agents.models.http.normalize import NOTE_CLOSING, NOTE_OPENING, SEPARATOR
from stepwell.agents.models.wire import as_text, read_call
from stepwell.testing.formats.handler import require

Part = str | Attachment

_NOTE = re.compile(f"(?:^|{SEPARATOR}){NOTE_OPENING}(.*?){NOTE_CLOSING}", re.S)
_DATA_URL = re.compile(r"data:([^;,]+);base64,(.*)", re.S)
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class RequestTranscript:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._open: dict[str, ToolCall] = {}

    def user(self, parts: Iterable[Part]) -> None:
        """Adds a user's content. Each file is attached to the text that follows it."""
        self.require_results()
        files: list[Attachment] = []
        for part in parts:
            if isinstance(part, Attachment):
                files.append(part)
                continue
            first, *rest = _said_in(part)
            self.messages += [replace(first, attachments=files), *rest]
            files = []
        if files:
            self.messages.append(Message.user("", files))

    def note(self, text: str) -> None:
        self.require_results()
        self.messages.append(Message.note(text))

    def assistant(self, text: str, calls: list[ToolCall]) -> None:
        self.require_results()
        for call in calls:
            require(_NAME.fullmatch(call.name), f"{call.name!r} is not a tool's name")
            require(call.id and call.id not in self._open, "each tool call needs an id of its own")
            self._open[call.id] = call
        self.messages.append(Message.assistant(text, calls))

    def result(self, call_id: object, parts: list[Part], *, is_error: bool = False) -> None:
        require(as_text(call_id) in self._open, f"the tool result {call_id!r} answers no open call")
        files = [part for part in parts if isinstance(part, Attachment)]
        call = self._open.pop(as_text(call_id))
        self.messages.append(
            Message.tool(call, text_in(parts), is_error=is_error, attachments=files)
        )

    def require_results(self) -> None:
        require(not self._open, f"the tool calls {list(self._open)} have no result")


def text_in(parts: list[Part]) -> str:
    return "".join(part for part in parts if isinstance(part, str))


def call_from_text(name: object, arguments: object, call_id: object) -> ToolCall:
    call = read_call(as_text(name), as_text(arguments), as_text(call_id))
    problem = call.problem or "the arguments must be a string of JSON"
    require(call.raw_arguments and not call.problem, f"in tool call {call_id!r}, {problem}")
    return call


def file_at(location: object, name: object = None, *, is_image: bool = False) -> Attachment:
    """Reads a `data:` or remote URL. A remote URL has no media type, so PNG or PDF is assumed."""
    if inline := _DATA_URL.fullmatch(as_text(location)):
        return Attachment(inline[1], inline[2], name=as_text(name) or None)
    return Attachment("image/png" if is_image else "application/pdf", url=as_text(location))


def _said_in(text: str) -> list[Message]:
    first, *rest = _NOTE.split(text)
    messages = [Message.user(first)] if first or not rest else []
    for note, after in zip(rest[::2], rest[1::2], strict=True):
        messages.append(Message.note(note))
        if after:
            messages.append(Message.user(after.removeprefix(SEPARATOR)))
    return messages
