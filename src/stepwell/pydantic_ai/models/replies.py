"""A response of Pydantic AI's as a reply of ours, and back.

The message holds the text and the calls. If the response had more, `Native` lists its parts without
those: a text part has only its length there, and the call parts take the message's calls in order.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)

from stepwell.agents import Identity, Message, Native, Reply, ToolCall, Usage, read_call

_FORMAT = "pydantic-ai@"
_ORIGIN_FIELDS = ("model_name", "provider_name", "canonical_system")
_FINISHES = {"tool_call": "tool_calls"}
# The providers' own reasons that say more than Pydantic AI's name for them.
_EXACT_FINISHES = ("model_context_window_exceeded", "malformed_function_call", "malformed_tool_use")


def reply_of(response: ModelResponse, identity: Identity) -> Reply:
    parts = response.parts
    reply = Reply(
        "".join(part.content for part in parts if isinstance(part, TextPart)),
        [_call_of(part) for part in parts if isinstance(part, ToolCallPart)],
        _usage_of(response),
        _finish_of(response),
        id=response.provider_response_id,
        model=response.model_name,
        answered_by=identity,
    )
    if list(parts) == _plain_parts(reply.text, reply.tool_calls):
        return reply
    blocks: dict[str, Any] = {"parts": _stored_parts(parts, reply.tool_calls)}
    blocks |= {name: value for name in _ORIGIN_FIELDS if (value := getattr(response, name))}
    if "claude" in identity.name.lower() and any(isinstance(p, ThinkingPart) for p in parts):
        blocks["bound_to_history"] = True
    return replace(reply, native=Native(_origin(identity), identity.name, blocks))


def response_of(message: Message, identity: Identity | None = None) -> ModelResponse:
    """Rebuilds a response. Given an identity, it leaves out what only another model can read."""
    native = message.native
    if native is None or not _is_for(native, identity) or not _fits(native, message):
        return ModelResponse(_plain_parts(message.text, message.tool_calls))
    parts, at, calls = [], 0, iter(message.tool_calls)
    for stored in native.blocks.get("parts", []):
        part = dict(stored)
        if part["part_kind"] == "text":
            end = at + part.pop("length")
            part["content"], at = message.text[at:end], end
        elif part["part_kind"] == "tool-call":
            call = next(calls)
            part = _fields_of(call) | part
            if identity is not None:
                # A missing or repeated id has been replaced, and results name the new one.
                part |= _fields_of(call)
            elif call.arguments:  # They may have been edited since.
                part["args"] = _fields_of(call)["args"]
        parts.append(part)
    origin = {name: native.blocks.get(name) for name in _ORIGIN_FIELDS}
    [response] = ModelMessagesTypeAdapter.validate_python(
        [{"kind": "response", "parts": parts, **origin}]
    )
    assert isinstance(response, ModelResponse)
    return response


def as_fresh_start(reply: Reply, identity: Identity) -> Reply:
    """Marks a reply as made without the earlier native parts, which the provider has refused."""
    blocks = (reply.native.blocks if reply.native else {}) | {"fresh_start": True}
    return replace(reply, native=Native(_origin(identity), identity.name, blocks))


def since_fresh_start(messages: Sequence[Message], identity: Identity) -> list[Message]:
    """Keeps only the native parts that this model has made since its last fresh start."""
    kept, is_stale = [], False
    for message in reversed(messages):
        if native := message.native:
            if is_stale or not _is_for(native, identity):
                message = replace(message, native=None)
            else:
                is_stale = "fresh_start" in native.blocks
        kept.append(message)
    return kept[::-1]


def _origin(identity: Identity) -> str:
    return _FORMAT + ":".join(map(str, [identity.provider, *identity.server.values()]))


def _is_for(native: Native, identity: Identity | None) -> bool:
    if identity is None:
        return native.provider.startswith(_FORMAT)
    return (native.provider, native.model) == (_origin(identity), identity.name)


def _fits(native: Native, message: Message) -> bool:
    """False if a step has changed the message, so that the parts no longer describe it."""
    parts = native.blocks.get("parts", [])
    calls = sum(part["part_kind"] == "tool-call" for part in parts)
    length = sum(part.get("length", 0) for part in parts)
    return (length, calls) == (len(message.text), len(message.tool_calls))


def _plain_parts(text: str, calls: Sequence[ToolCall]) -> list[ModelResponsePart]:
    texts = [TextPart(text)] if text else []
    return [*texts, *(ToolCallPart(**_fields_of(call)) for call in calls)]


def _fields_of(call: ToolCall) -> dict[str, Any]:
    args = call.arguments if call.raw_arguments is None else call.raw_arguments
    return {"tool_name": call.name, "args": args, "tool_call_id": call.id}


def _call_of(part: ToolCallPart) -> ToolCall:
    if isinstance(part.args, dict) and part.tool_name:
        return ToolCall(part.tool_name, part.args, part.tool_call_id)
    text = part.args if isinstance(part.args, str) else part.args_as_json_str()
    call = read_call(part.tool_name, "" if part.args is None else text, part.tool_call_id)
    return replace(call, raw_arguments="") if part.args == "" else call


def _stored_parts(
    parts: Sequence[ModelResponsePart], calls: Sequence[ToolCall]
) -> list[dict[str, Any]]:
    [dumped] = ModelMessagesTypeAdapter.dump_python([ModelResponse(parts)], mode="json")
    stored, remaining = [], iter(calls)
    for part, fields in zip(parts, dumped["parts"], strict=True):
        kept = {k: v for k, v in fields.items() if v is not None or k in ("content", "args")}
        if isinstance(part, TextPart):
            del kept["content"]
            kept["length"] = len(part.content)
        elif isinstance(part, ToolCallPart):
            for name, value in _fields_of(next(remaining)).items():
                if getattr(part, name) == value:
                    del kept[name]
        stored.append(kept)
    return stored


def _usage_of(response: ModelResponse) -> Usage:
    usage, details = response.usage, response.provider_details or {}
    tier = details.get("service_tier")
    # Pydantic AI has already counted Gemini's thinking into the output.
    return Usage(
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.output_reasoning_tokens,
        reported=usage.total_tokens > 0 and not usage.unmeasured_requests,
        cache_write_1h_tokens=usage.cache_write_1h_tokens,
        web_searches=getattr(usage, "web_searches", 0),
        tier=tier if isinstance(tier, str) else None,
    )


def _finish_of(response: ModelResponse) -> str | None:
    """Pydantic AI's name for the reason, and after a colon the provider's, if that says why."""
    own = (response.provider_details or {}).get("finish_reason")
    finish = response.finish_reason
    if isinstance(own, str):
        if finish is None or own.lower() in _EXACT_FINISHES:
            return own.lower()
        if finish in ("content_filter", "error") and own != finish:
            return f"{finish}: {own}"
    return finish and _FINISHES.get(finish, finish)
