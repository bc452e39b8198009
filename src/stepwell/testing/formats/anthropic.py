"""The server's side of Anthropic's Messages."""

import secrets
from collections.abc import Iterator

from stepwell.agents.models import Message, ModelError, Reply, Request, ToolCall
from stepwell.agents.models.wire import Json, as_dict
from stepwell.testing.formats.anthropic_request import MessagesRequest
from stepwell.testing.formats.handler import (
    THOUGHT,
    FormatHandler,
    ServerSentEvent,
    arguments_of,
    status_of,
)
from stepwell.testing.scripted_model import pieces

_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}
_ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}


class MessagesHandler(FormatHandler):
    def __init__(self, body: Json) -> None:
        super().__init__(body)
        self._request = MessagesRequest(body)
        self._index = -1
        self._text_is_open = False

    def read(self) -> tuple[list[Message], Request]:
        return self._request.read()

    def document(self, reply: Reply) -> Json:
        said = [{"type": "text", "text": reply.text}] if reply.text else []
        return {
            "id": reply.id or f"msg_{secrets.token_hex(8)}",
            "type": "message",
            "role": "assistant",
            "model": reply.model or self.body["model"],
            "content": [*self._thinking(), *said, *map(_call, reply.tool_calls)],
            "stop_reason": _stop_reason(reply),
            "usage": _usage(reply),
        }

    def opening(self, so_far: Reply) -> Iterator[ServerSentEvent]:
        message: Json = self.document(so_far) | {"content": [], "stop_reason": None}
        message["usage"]["output_tokens"] = 0
        yield _event("message_start", message=message)
        yield _event("ping")
        for block in self._thinking():
            yield self._start(block | {"thinking": "", "signature": ""})
            yield from (self._delta("thinking", thinking=piece) for piece in pieces(THOUGHT))
            yield self._delta("signature", signature=block["signature"])
            yield self._stop()

    def text(self, piece: str) -> Iterator[ServerSentEvent]:
        if not self._text_is_open:
            self._text_is_open = True
            yield self._start({"type": "text", "text": ""})
        yield self._delta("text", text=piece)

    def closing(self, reply: Reply) -> Iterator[ServerSentEvent]:
        if self._text_is_open:
            yield self._stop()
        for call in reply.tool_calls:
            yield self._start(_call(call) | {"input": {}})
            for piece in pieces(arguments_of(call)):
                yield self._delta("input_json", partial_json=piece)
            yield self._stop()
        ending = {"stop_reason": _stop_reason(reply)}
        yield _event("message_delta", delta=ending, usage=_usage(reply))
        yield _event("message_stop")

    def failure(self, error: ModelError) -> Json:
        usual = "api_error" if error.retryable else "invalid_request_error"
        kind = error.code or _ERROR_TYPES.get(status_of(error), usual)
        return {"type": "error", "error": {"type": kind, "message": str(error)}}

    def _thinking(self) -> list[Json]:
        if as_dict(self.body.get("thinking")).get("type") not in ("enabled", "adaptive"):
            return []
        return [{"type": "thinking", "thinking": THOUGHT, "signature": self._request.sign(THOUGHT)}]

    def _start(self, block: Json) -> ServerSentEvent:
        self._index += 1
        return _event("content_block_start", index=self._index, content_block=block)

    def _delta(self, kind: str, **fields: str) -> ServerSentEvent:
        delta = {"type": f"{kind}_delta", **fields}
        return _event("content_block_delta", index=self._index, delta=delta)

    def _stop(self) -> ServerSentEvent:
        return _event("content_block_stop", index=self._index)


def _event(name: str, **fields: object) -> ServerSentEvent:
    return ServerSentEvent(name, {"type": name, **fields})


def _call(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}


def _stop_reason(reply: Reply) -> str | None:
    return _STOP_REASONS.get(reply.finish or "", reply.finish)


def _usage(reply: Reply) -> Json:
    usage = reply.usage
    return {
        "input_tokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "cache_creation": {
            "ephemeral_5m_input_tokens": usage.cache_write_tokens - usage.cache_write_1h_tokens,
            "ephemeral_1h_input_tokens": usage.cache_write_1h_tokens,
        },
        "server_tool_use": {"web_search_requests": usage.web_searches},
        "speed" if usage.tier == "fast" else "service_tier": usage.tier,
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }
