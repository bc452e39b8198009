"""Writes a transcript as the `messages` of a request."""

import re
from collections.abc import Sequence

from stepwell.agents.models.anthropic.server_tools import with_paired_calls
from stepwell.agents.models.attachment import Attachment
from stepwell.agents.models.http.normalize import NOTHING, Rules, arranged, is_blank, user_text
from stepwell.agents.models.http.replay import verbatim_items
from stepwell.agents.models.message import Message, ToolCall
from stepwell.agents.models.wire import Json

FAILED = "The tool call failed."

_MEDIA_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp", "application/pdf")
_LONGEST_TITLE = 500
_RULES = Rules(
    takes=lambda file: file.media_type in _MEDIA_TYPES,
    call_id=re.compile(r"[A-Za-z0-9_-]+"),
    answers_only=True,
)


def write_messages(messages: Sequence[Message]) -> list[Json]:
    written: list[Json] = []
    for message in with_paired_calls(arranged(messages, _RULES)):
        if message.role == "assistant":
            written.append({"role": "assistant", "content": _assistant(message)})
            continue
        if not written or written[-1]["role"] != "user":
            written.append({"role": "user", "content": []})
        written[-1]["content"] += [_result(message)] if message.role == "tool" else _said(message)
    return written


def mark_for_cache(body: Json, control: Json) -> None:
    """Sets cache marks after the shared prefix, the previous request and this request."""
    if body["system"]:
        body["system"] = _text(body["system"])
    # The server looks only twenty blocks back from a mark, and one model turn can add more.
    user_contents = [each["content"] for each in body["messages"] if each["role"] == "user"]
    for blocks in filter(None, [body["system"] or body["tools"], *user_contents[-2:]]):
        blocks[-1]["cache_control"] = control


def _assistant(message: Message) -> list[Json]:
    blocks = verbatim_items(message)
    if blocks is None:
        return [*_text(message.text), *map(_call, message.tool_calls)]
    calls = map(_call, message.tool_calls)
    return [block | next(calls) if block.get("type") == "tool_use" else block for block in blocks]


def _call(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}


def _result(message: Message) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": message.call_id or ""}
    if message.attachments:
        # A result with `is_error` may hold only text, so this one says in words that it failed.
        return block | {"content": [*_text(FAILED if message.is_error else ""), *_said(message)]}
    if not is_blank(message.text):
        block["content"] = message.text
    if message.is_error:
        block = {"content": NOTHING, **block, "is_error": True}
    return block


def _said(message: Message) -> list[Json]:
    return [*map(_file, message.attachments), *_text(user_text(message))]


def _text(text: str) -> list[Json]:
    return [] if is_blank(text) else [{"type": "text", "text": text}]


def _file(file: Attachment) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": file.data}
    if file.url:
        source = {"type": "url", "url": file.url}
    if file.is_image:
        return {"type": "image", "source": source}
    title = {"title": file.name[:_LONGEST_TITLE]} if file.name else {}
    return {"type": "document", "source": source, **title}
