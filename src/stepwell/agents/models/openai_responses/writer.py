"""Writes a transcript as the `input` of a request."""

import re
from collections.abc import Sequence

from stepwell.agents.models.attachment import Attachment
from stepwell.agents.models.http.normalize import Rules, arranged, user_text
from stepwell.agents.models.http.replay import verbatim_items
from stepwell.agents.models.http.servers import ProviderServer
from stepwell.agents.models.message import Message, ToolCall
from stepwell.agents.models.tool_spec import ToolSpec
from stepwell.agents.models.wire import Json, arguments_to_send


def _has_a_part(file: Attachment) -> bool:
    return not file.media_type.startswith(("audio/", "video/"))


_RULES = Rules(_has_a_part)
_OPENAI_RULES = Rules(_has_a_part, call_id=re.compile(r".{1,64}"))


def write_tool(tool: ToolSpec) -> Json:
    # If `strict` is left out, the server may treat it as true.
    return {"type": "function", "strict": False, **tool.to_wire("parameters")}


def write_input(messages: Sequence[Message], server: ProviderServer) -> list[Json]:
    items: list[Json] = []
    for message in arranged(messages, _OPENAI_RULES if server.is_openai else _RULES):
        if message.role == "assistant":
            items += _assistant(message)
        elif message.role == "tool":
            answer = {"call_id": message.call_id or "", "output": _content(message)}
            items.append({"type": "function_call_output", **answer})
        else:
            items.append({"role": "user", "content": _content(message)})
    return items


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
