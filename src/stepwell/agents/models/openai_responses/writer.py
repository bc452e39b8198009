"""Writes a transcript as the `input` of a request."""

import re
from collections.abc import Sequence
from functools import partial

from stepwell.agents.models.attachment import Attachment
from stepwell.agents.models.http.normalize import Rules, arranged, user_text
from stepwell.agents.models.http.replay import verbatim_items
from stepwell.agents.models.http.servers import ProviderServer
from stepwell.agents.models.message import Message, ToolCall
from stepwell.agents.models.quirks import openai_models
from stepwell.agents.models.quirks.image_types import reads_image
from stepwell.agents.models.wire import Json, arguments_to_send

_OPENAI_ID = re.compile(r".{1,64}")


def write_input(messages: Sequence[Message], server: ProviderServer, model: str) -> list[Json]:
    is_openai = server.is_openai or openai_models.is_openais(model)
    rules = Rules(partial(_has_a_part, server.vendor_name), _OPENAI_ID if is_openai else None)
    items: list[Json] = []
    for message in arranged(messages, rules):
        if message.role == "assistant":
            items += _assistant(message)
        elif message.role == "tool":
            answer = {"call_id": message.call_id or "", "output": _content(message)}
            items.append({"type": "function_call_output", **answer})
        else:
            items.append({"role": "user", "content": _content(message)})
    return items


def _has_a_part(vendor: str | None, file: Attachment) -> bool:
    if file.is_image:
        return reads_image(vendor, file)
    return not file.media_type.startswith(("audio/", "video/"))


def _assistant(message: Message) -> list[Json]:
    items = verbatim_items(message)
    calls = map(_call, message.tool_calls)
    if items is None:
        said = {"type": "message", "role": "assistant", "content": message.text}
        return [said, *calls] if message.text else [*calls]
    return [item | next(calls) if item.get("type") == "function_call" else item for item in items]


def _call(call: ToolCall) -> Json:
    return {
        "type": "function_call",
        "call_id": call.id,
        "name": call.name,
        "arguments": arguments_to_send(call),
    }


def _content(message: Message) -> str | list[Json]:
    text = user_text(message)
    if not message.attachments:
        return text
    said = [{"type": "input_text", "text": text}] if text else []
    return [*map(_file, message.attachments), *said]


def _file(file: Attachment) -> Json:
    if file.is_image:
        return {"type": "input_image", "image_url": file.location, "detail": "auto"}
    if file.url:
        return {"type": "input_file", "file_url": file.url}
    return {"type": "input_file", "filename": file.filename, "file_data": file.location}
