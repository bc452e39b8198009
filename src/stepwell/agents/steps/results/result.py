"""A tool's result, as it is stored and shown to the model."""

import html
import re
from collections.abc import Sequence
from typing import NamedTuple

from stepwell.agents.context_window.window import shortened
from stepwell.agents.models import Attachment, Message
from stepwell.agents.steps.results.unpacking import Unpacked
from stepwell.queue import json_text
from stepwell.runtime.execution.log_records import log_failure

MAX_RESULT_BYTES = json_text.MAX_VALUE_BYTES - 2**20
"""A message's limit, less room for its other fields."""

_LONGEST_ESCAPE = len(r"\u0000")
_ROOM_FOR_TEXT = 2**20
"""How much of the limit a result's text may claim before its files."""


class ToolResult(NamedTuple):
    text: str
    attachments: Sequence[Attachment] = ()
    is_error: bool = False


def result_of(tool: str, unpacked: Unpacked) -> ToolResult:
    """Never raises: the tool has done its work, and raising would run it again."""
    if (problem := unpacked.problem) is None:
        try:
            return _storable(_written(unpacked))
        except Exception as error:
            problem = error
    # A serializer's error can quote anything, so only the operator is told.
    log_failure(problem, "tool %s ran, but its result cannot be stored as JSON: %s", tool, problem)
    return ToolResult("Error: the tool ran, but its result cannot be stored as JSON.", (), True)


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
    return ToolResult(json_text.dumps(value), files.attached)


def _storable(result: ToolResult) -> ToolResult:
    """Fit a result to the limit. Text files join its text, where `max_result_length` holds."""
    if not result.attachments and len(result.text) * _LONGEST_ESCAPE < MAX_RESULT_BYTES:
        return result
    texts, kept = [result.text], []
    room = MAX_RESULT_BYTES
    for file in result.attachments:
        name = html.escape(file.filename)
        if file.data and re.match("text/|application/json", file.media_type):
            texts.append(f'<file name="{name}">\n{file.content.decode(errors="replace")}\n</file>')
        elif (size := _size(file.to_json())) <= room - _ROOM_FOR_TEXT:
            kept.append(file)
            room -= size
        else:
            texts.append(f'<file name="{name}">This file is too large to be shown to you.</file>')
    whole = text = "\n\n".join(texts)
    length = len(whole)
    while (size := _size(text)) > room:
        length = int(length * room / size * 0.99)
        text = shortened(whole, length)
    return ToolResult(text, kept, result.is_error)


def _size(value: object) -> int:
    return len(json_text.dumps(value).encode())
