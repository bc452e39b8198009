"""The server's side of Chat Completions. Reasoning is signed as Gemini signs it."""

import secrets
import time
from collections.abc import Iterator
from dataclasses import replace

from stepwell.agents.models import Attachment, Message, Reply, Request, ToolCall
from stepwell.agents.models.http.normalize import SEPARATOR
from stepwell.agents.models.http.settings import output_limit
from stepwell.agents.models.openai_chat.writer import FILES_FOLLOW, FILES_OF_CALL
from stepwell.agents.models.wire import Json, as_dict, as_dicts, as_text
from stepwell.errors import InvalidInput
from stepwell.testing.formats.handler import (
    THOUGHT,
    FormatHandler,
    ServerSentEvent,
    arguments_of,
    require,
    signature,
)
from stepwell.testing.formats.openai_rules import check_chat
from stepwell.testing.formats.transcript import (
    Part,
    RequestTranscript,
    call_from_text,
    file_at,
    text_in,
)
from stepwell.testing.schema_rules import openai_refusal
from stepwell.testing.scripted_model import pieces


class ChatHandler(FormatHandler):
    def read(self) -> tuple[list[Message], Request]:
        body, transcript = self.body, RequestTranscript()
        entries = as_dicts(body.get("messages"))
        require(entries and body.get("model"), "a request needs a model and at least one message")
        instructions: list[str] = []
        for entry in entries:
            role = entry.get("role")
            if role == "tool":
                parts = _parts(entry.get("content"))
                require(all(isinstance(p, str) for p in parts), "a tool result holds only text")
                transcript.result(entry.get("tool_call_id"), parts)
            elif role == "assistant":
                self._read_assistant(entry, transcript)
            elif role == "user":
                transcript.user(_parts(entry.get("content")))
            elif role not in ("system", "developer"):
                raise InvalidInput(f"unknown role {role!r}")
            elif transcript.messages:
                transcript.note(text_in(_parts(entry.get("content"))))
            else:
                instructions.append(text_in(_parts(entry.get("content"))))
        transcript.require_results()
        format = as_dict(as_dict(body.get("response_format")).get("json_schema"))
        functions = [as_dict(tool.get("function")) for tool in as_dicts(body.get("tools"))]
        refusal = openai_refusal(functions, format)
        require(not refusal, refusal)
        require(body.get("stream") or "stream_options" not in body, "stream_options needs stream")
        check_chat(body, transcript.messages)
        return _with_files_in_results(transcript.messages), Request(
            SEPARATOR.join(instructions) or None,
            as_dicts(body.get("tools")),
            output_schema=as_dict(format.get("schema")) or None,
            max_tokens=output_limit(body),
        )

    def document(self, reply: Reply) -> Json:
        message: Json = {"role": "assistant", "content": reply.text, **self._reasoning()}
        if reply.tool_calls:
            message["content"] = reply.text or None
            message["tool_calls"] = [_call(call, arguments_of(call)) for call in reply.tool_calls]
        return self._envelope_for(reply, "chat.completion") | {
            "choices": [{"index": 0, "message": message, "finish_reason": reply.finish}],
            "usage": _usage(reply),
        }

    def opening(self, so_far: Reply) -> Iterator[ServerSentEvent]:
        self._envelope = self._envelope_for(so_far, "chat.completion.chunk")
        yield self._chunk({"role": "assistant", "content": ""})
        if reasoning := self._reasoning():
            yield from (self._chunk({"reasoning_content": piece}) for piece in pieces(THOUGHT))
            yield self._chunk({"extra_content": reasoning["extra_content"]})

    def text(self, piece: str) -> Iterator[ServerSentEvent]:
        yield self._chunk({"content": piece})

    def closing(self, reply: Reply) -> Iterator[ServerSentEvent]:
        for index, call in enumerate(reply.tool_calls):
            yield self._chunk({"tool_calls": [{"index": index, **_call(call, "")}]})
            for piece in pieces(arguments_of(call)):
                more = {"index": index, "function": {"arguments": piece}}
                yield self._chunk({"tool_calls": [more]})
        yield self._chunk({}, reply.finish)
        if as_dict(self.body.get("stream_options")).get("include_usage"):
            yield ServerSentEvent(None, self._envelope | {"choices": [], "usage": _usage(reply)})
        yield ServerSentEvent(None, "[DONE]")

    def _read_assistant(self, entry: Json, transcript: RequestTranscript) -> None:
        require(entry.get("tool_calls") != [], "tool_calls must not be an empty list")
        if "extra_content" in entry:
            signed = self._signed(entry.get("reasoning_content"))
            require(entry["extra_content"] == signed, "corrupted thought signature")
        calls = []
        for written in as_dicts(entry.get("tool_calls")):
            function = as_dict(written.get("function"))
            name, arguments = function.get("name"), function.get("arguments")
            calls.append(call_from_text(name, arguments, written.get("id")))
        text = text_in(_parts(entry.get("content") or ""))
        require(text or calls, "an assistant message needs content or tool_calls")
        transcript.assistant(text, calls)

    def _reasoning(self) -> Json:
        if self.body.get("reasoning_effort") in (None, "none"):
            return {}
        return {"reasoning_content": THOUGHT, "extra_content": self._signed(THOUGHT)}

    def _signed(self, thought: object) -> Json:
        return {"google": {"thought_signature": signature(self.body["model"], thought)}}

    def _envelope_for(self, reply: Reply, kind: str) -> Json:
        return {
            "id": reply.id or f"chatcmpl-{secrets.token_hex(8)}",
            "object": kind,
            "created": int(time.time()),
            "model": reply.model or self.body["model"],
        }

    def _chunk(self, delta: Json, finish: str | None = None) -> ServerSentEvent:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return ServerSentEvent(None, self._envelope | {"choices": [choice]})


def _with_files_in_results(messages: list[Message]) -> list[Message]:
    """Gives results their files back, so that a script sees the same transcript in any format."""
    folded: list[Message] = []
    results: dict[str, int] = {}
    for message in messages:
        if message.role == "tool":
            results[f"{FILES_OF_CALL}{message.call_id}."] = len(folded)
        elif message.role == "note" and message.attachments and message.text in results:
            result = folded[place := results.pop(message.text)]
            text = "" if result.text == FILES_FOLLOW else result.text
            folded[place] = replace(result, text=text, attachments=message.attachments)
            continue
        folded.append(message)
    return folded


def _parts(content: object) -> list[Part]:
    if isinstance(content, str):
        return [content]
    require(isinstance(content, list) and content, "content must be a string or a list of parts")
    return [_part(part) for part in as_dicts(content)]


def _part(part: Json) -> Part:
    kind = as_text(part.get("type"))
    inner = as_dict(part.get(kind))
    match kind:
        case "text":
            return as_text(part.get("text"))
        case "image_url":
            return file_at(inner.get("url"), is_image=True)
        case "file":
            return file_at(inner.get("file_data"), inner.get("filename"))
        case "input_audio":
            return Attachment(
                "audio/mpeg" if inner["format"] == "mp3" else "audio/wav", inner["data"]
            )
    raise InvalidInput(f"unknown type of content {kind!r}")


def _call(call: ToolCall, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _usage(reply: Reply) -> Json:
    usage = reply.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
