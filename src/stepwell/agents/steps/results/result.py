"""A tool's result, as it is stored and shown to the model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from stepwell.agents.context_window.window import shortened
from stepwell.agents.models import Attachment, Message, attachment
from stepwell.agents.models.http.normalize import as_text
from stepwell.agents.steps.results.unpacking import Unpacked
from stepwell.agents.visibility.end_users import NOT_FOR_USERS
from stepwell.queue import json_text
from stepwell.runtime.execution.log_records import log_failure

MAX_TEXT_BYTES = json_text.MAX_VALUE_BYTES - 2**20
"""A message's limit, less room for its other fields."""

_LONGEST_ESCAPE = len(r"\u0000")


class ToolResult(NamedTuple):
    """A result that a tool may return to say exactly what the model gets.

    Unlike `ToolError`, one with `is_error` commits the tool's writes.
    """

    text: str
    attachments: Sequence[Attachment] = ()
    is_error: bool = False
    cause: BaseException | None = None
    """The exception behind an error, which only the operator is shown."""
    marks: Mapping[str, Any] | None = None
    """Those of the result's `Message`."""


def result_of(tool: str, unpacked: Unpacked, *, is_shown: bool = False) -> ToolResult:
    """Never raises: the tool has done its work, and raising would run it again."""
    if (problem := unpacked.problem) is None:
        try:
            result = _storable(_written(unpacked), keeps_text_files=is_shown)
            if is_shown and unpacked.has_note():
                return result._replace(marks={NOT_FOR_USERS: True})
            return result
        except Exception as error:
            problem = error
    # A serializer's error can quote anything, so only the operator is told.
    log_failure(problem, "tool %s ran, but its result cannot be stored as JSON: %s", tool, problem)
    text = "Error: the tool ran, but its result cannot be stored as JSON."
    return ToolResult(text, is_error=True, cause=problem)


def _written(unpacked: Unpacked) -> ToolResult:
    value, files = unpacked.value, unpacked.files
    match unpacked.returned:
        case ToolResult() as result:
            return result
        case Message(text=text, attachments=attachments, is_error=is_error):
            lines = filter(None, [text, *map(files.add, attachments)])
            return ToolResult("\n".join(lines), files.attached, is_error)
    if isinstance(value, str):
        return ToolResult(str(value), files.attached)
    if files.attached and isinstance(value, list) and all(isinstance(v, str) for v in value):
        return ToolResult("\n".join(value), files.attached)
    return ToolResult(json_text.dumps(value, one_way=True), files.attached)


def _storable(result: ToolResult, *, keeps_text_files: bool) -> ToolResult:
    """Fit a result to the limits. Text files join its text, where `max_result_length` holds.

    Those that end users may download are kept, and `capped` joins them for the model.
    """
    texts, kept, room = [result.text], [], attachment.MAX_BYTES
    for file in result.attachments:
        if not keeps_text_files and (text := as_text(file)) is not None:
            texts.append(text)
        elif file.size <= room:
            kept.append(file)
            room -= file.size
        else:
            texts.append(f"[{file.filename} is too large to be shown]")
    return result._replace(text=_within_limit("\n\n".join(texts)), attachments=kept)


def _within_limit(whole: str) -> str:
    if len(whole) * _LONGEST_ESCAPE < MAX_TEXT_BYTES:
        return whole
    text, length = whole, len(whole)
    while (size := len(json_text.dumps(text).encode())) > MAX_TEXT_BYTES:
        length = int(length * MAX_TEXT_BYTES / size * 0.99)
        text = shortened(whole, length)
    return text
