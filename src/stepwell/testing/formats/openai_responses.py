"""The server's side of OpenAI's Responses API. The server stores nothing."""

import itertools
import secrets
import time
from collections.abc import Iterator

from stepwell.agents.models import Message, ModelError, Reply, Request
from stepwell.agents.models.finish_reasons import Stop, stop_of
from stepwell.agents.models.http.normalize import SEPARATOR
from stepwell.agents.models.http.settings import output_limit
from stepwell.agents.models.wire import Json, as_dict, as_dicts, as_text
from stepwell.errors import InvalidInput
from stepwell.testing.formats.handler import (
    THOUGHT,
    FormatHandler,
    ServerSentEvent,
    arguments_of,
    require,
    signature,
    status_of,
)
from stepwell.testing.formats.openai_rules import check_responses
from stepwell.testing.formats.transcript import (
    Part,
    RequestTranscript,
    call_from_text,
    file_at,
    text_in,
)
from stepwell.testing.schema_rules import openai_refusal
from stepwell.testing.scripted_model import pieces


class ResponsesHandler(FormatHandler):
    def __init__(self, body: Json) -> None:
        super().__init__(body)
        self._token = secrets.token_hex(8)
        self._sequence = itertools.count()
        self._index = -1
        self._text_is_open = False

    def read(self) -> tuple[list[Message], Request]:
        body, transcript = self.body, RequestTranscript()
        given = body.get("input")
        items = [{"role": "user", "content": given}] if isinstance(given, str) else as_dicts(given)
        require(items and body.get("model"), "a request needs a model and some input")
        instructions = [as_text(body.get("instructions"))]
        while items and items[0].get("role") in ("system", "developer"):
            instructions.append(text_in(_parts(items.pop(0).get("content"))))
        for is_models, run in itertools.groupby(items, _is_the_models):
            if is_models:
                self._read_assistant(list(run), transcript)
            else:
                for item in run:
                    _read_item(item, transcript)
        transcript.require_results()
        tools = [tool for tool in as_dicts(body.get("tools")) if tool.get("type") == "function"]
        require(all("name" in tool for tool in tools), "a function tool needs a name")
        format = as_dict(as_dict(body.get("text")).get("format"))
        refusal = openai_refusal(tools, format)
        require(not refusal, refusal)
        check_responses(body, transcript.messages)
        return transcript.messages, Request(
            SEPARATOR.join(filter(None, instructions)) or None,
            [tool | {"strict": tool.get("strict") or None} for tool in tools],
            output_schema=as_dict(format.get("schema")) or None,
            max_tokens=output_limit(body),
        )

    def document(self, reply: Reply) -> Json:
        why = _why_incomplete(reply)
        said = [self._message(reply.text)] if reply.text or not reply.tool_calls else []
        return self._envelope(reply) | {
            "status": "incomplete" if why else "completed",
            "incomplete_details": {"reason": why} if why else None,
            "output": [*self._reasoning(), *said, *self._calls(reply)],
            "usage": _usage(reply),
        }

    def opening(self, so_far: Reply) -> Iterator[ServerSentEvent]:
        yield self._event("created", response=self._envelope(so_far))
        for item in self._reasoning():
            yield self._added(item | {"summary": [], "encrypted_content": None})
            place, [part] = {"item_id": item["id"], "summary_index": 0}, item["summary"]
            yield self._about_item(
                "reasoning_summary_part.added", **place, part=part | {"text": ""}
            )
            yield self._about_item("reasoning_summary_text.delta", **place, delta=part["text"])
            yield self._about_item("output_item.done", item=item)

    def text(self, piece: str) -> Iterator[ServerSentEvent]:
        message = self._message("")
        place = {"item_id": message["id"], "content_index": 0}
        if not self._text_is_open:
            self._text_is_open = True
            yield self._added(message | {"content": []})
            yield self._about_item("content_part.added", **place, part=message["content"][0])
        yield self._about_item("output_text.delta", **place, delta=piece)

    def closing(self, reply: Reply) -> Iterator[ServerSentEvent]:
        if not (self._text_is_open or reply.tool_calls):
            yield from self.text("")
        if self._text_is_open:
            yield self._about_item("output_item.done", item=self._message(reply.text))
        for item in self._calls(reply):
            yield self._added(item | {"arguments": ""})
            for piece in pieces(item["arguments"]):
                kind = "function_call_arguments.delta"
                yield self._about_item(kind, item_id=item["id"], delta=piece)
            yield self._about_item("output_item.done", item=item)
        response = self.document(reply)
        yield self._event(response["status"], response=response)

    def failure_event(self, error: ModelError) -> ServerSentEvent:
        said = {"code": error.code, "message": str(error), "status_code": status_of(error)}
        return ServerSentEvent("error", {"type": "error", **said})

    def _read_assistant(self, items: list[Json], transcript: RequestTranscript) -> None:
        for item, follower in zip(items, [*items[1:], {}], strict=True):
            if item.get("type") == "reasoning":
                self._check_reasoning(item, follower)
        said = [part for item in items if "role" in item for part in _parts(item.get("content"))]
        calls = [
            call_from_text(item.get("name"), item.get("arguments"), item.get("call_id"))
            for item in items
            if item.get("type") == "function_call"
        ]
        transcript.assistant(text_in(said), calls)

    def _check_reasoning(self, item: Json, follower: Json) -> None:
        name, blob = as_text(item.get("id")), item.get("encrypted_content")
        require(blob, f"Item with id '{name}' not found: nothing is stored")
        signed = signature(self.body["model"], name, item.get("summary"))
        require(blob == signed, f"invalid_encrypted_content in item '{name}'")
        follows = name.removeprefix("rs_") in as_text(follower.get("id"))
        require(follows, f"the reasoning item '{name}' came without the item that followed it")

    def _reasoning(self) -> list[Json]:
        if as_dict(self.body.get("reasoning")).get("effort") in (None, "none"):
            return []
        name, summary = f"rs_{self._token}", [{"type": "summary_text", "text": THOUGHT}]
        item: Json = {"type": "reasoning", "id": name, "summary": summary}
        if "reasoning.encrypted_content" in self.body.get("include", ()):
            item["encrypted_content"] = signature(self.body["model"], name, summary)
        return [item]

    def _message(self, text: str) -> Json:
        return {
            "type": "message",
            "id": f"msg_{self._token}",
            "status": "completed",
            "role": "assistant",
            "content": [{"type": "output_text", "text": text, "annotations": []}],
        }

    def _calls(self, reply: Reply) -> list[Json]:
        return [
            {
                "type": "function_call",
                "id": f"fc_{self._token}{position}",
                "status": "completed",
                "call_id": call.id,
                "name": call.name,
                "arguments": arguments_of(call),
            }
            for position, call in enumerate(reply.tool_calls)
        ]

    def _envelope(self, reply: Reply) -> Json:
        return {
            "id": reply.id or f"resp_{self._token}",
            "object": "response",
            "created_at": int(time.time()),
            "model": reply.model or self.body["model"],
            "status": "in_progress",
            "output": [],
        }

    def _added(self, item: Json) -> ServerSentEvent:
        self._index += 1
        return self._about_item("output_item.added", item=item)

    def _about_item(self, kind: str, **fields: object) -> ServerSentEvent:
        return self._event(kind, output_index=self._index, **fields)

    def _event(self, kind: str, **fields: object) -> ServerSentEvent:
        name = f"response.{kind}"
        return ServerSentEvent(
            name, {"type": name, "sequence_number": next(self._sequence), **fields}
        )


def _why_incomplete(reply: Reply) -> str | None:
    stop = stop_of(reply.finish)
    if stop is Stop.ENDED or (stop is Stop.FOR_CALLS and reply.tool_calls):
        return None
    return "max_output_tokens" if reply.truncated else reply.finish


def _is_the_models(item: Json) -> bool:
    return item.get("role") == "assistant" or item.get("type") in ("reasoning", "function_call")


def _read_item(item: Json, transcript: RequestTranscript) -> None:
    if item.get("type") == "function_call_output":
        transcript.result(item.get("call_id"), _parts(item.get("output")))
    elif item.get("role") == "user":
        transcript.user(_parts(item.get("content")))
    elif item.get("role") in ("system", "developer"):
        transcript.note(text_in(_parts(item.get("content"))))
    else:
        raise InvalidInput(f"unknown item {item.get('role') or item.get('type')!r}")


def _parts(content: object) -> list[Part]:
    if isinstance(content, str):
        return [content]
    require(isinstance(content, list), "content must be a string or a list of parts")
    return [_part(part) for part in as_dicts(content)]


def _part(part: Json) -> Part:
    match part.get("type"):
        case "input_text" | "output_text":
            return as_text(part.get("text"))
        case "input_image":
            return file_at(part.get("image_url"), is_image=True)
        case "input_file":
            return file_at(part.get("file_data") or part.get("file_url"), part.get("filename"))
    raise InvalidInput(f"unknown type of content {part.get('type')!r}")


def _usage(reply: Reply) -> Json:
    usage = reply.usage
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
