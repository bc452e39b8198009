"""Reads a request in Anthropic's format, and refuses what Anthropic would refuse."""

import re

from stepwell.agents.models import Attachment, Message, Request, ToolCall
from stepwell.agents.models.anthropic.claude import Claude, claude_named
from stepwell.agents.models.anthropic.writer import FAILED
from stepwell.agents.models.http.settings import LEAST_THINKING
from stepwell.agents.models.wire import Json, as_count, as_dict, as_dicts, as_text
from stepwell.errors import InvalidInput
from stepwell.testing.formats.handler import require, signature
from stepwell.testing.formats.transcript import Part, RequestTranscript, file_at, text_in
from stepwell.testing.schema_rules import anthropic_refusal

_CALL_ID = re.compile(r"[A-Za-z0-9_-]+")
_MOST_CACHE_MARKS = 4


class MessagesRequest:
    def __init__(self, body: Json) -> None:
        self._body = body
        self._transcript = RequestTranscript()
        self._call_ids: set[str] = set()
        self._cache_marks = 0
        self._prefix = ""
        """A digest of the part of the request that has been read so far."""

    def read(self) -> tuple[list[Message], Request]:
        body = self._body
        messages = as_dicts(body.get("messages"))
        require(messages and body.get("model"), "a request needs a model and at least one message")
        self._check_limits()
        system, tools = self._blocks(body.get("system") or []), self._blocks(body.get("tools", []))
        tools = [tool for tool in tools if tool.get("type") in (None, "custom")]
        require(all("input_schema" in tool for tool in tools), "a tool needs an input_schema")
        self._prefix = signature(system, tools)
        for message in messages:
            self._read_message(message)
        self._transcript.require_results()
        require(messages[-1]["role"] == "user", "the conversation must end with a user message")
        require(self._cache_marks <= _MOST_CACHE_MARKS, "too many blocks have cache_control")
        schema = as_dict(as_dict(body.get("output_config")).get("format")).get("schema")
        refusal = anthropic_refusal(tools, schema)
        require(not refusal, refusal)
        return self._transcript.messages, Request(
            text_in([_part(block) for block in system]) or None,
            tools,
            output_schema=schema,
            max_tokens=body["max_tokens"],
        )

    def sign(self, thought: object) -> str:
        """Signs a thought. The signature is valid only after exactly the prefix read so far."""
        return f"{signature(self._body['model'], thought)}.{self._prefix}"

    def _check_limits(self) -> None:
        limit = as_count(self._body.get("max_tokens"))
        require(limit, "max_tokens is required")
        thinking = as_dict(self._body.get("thinking"))
        if thinking.get("type") == "enabled":
            fits = LEAST_THINKING <= as_count(thinking.get("budget_tokens")) < limit
            require(fits, f"budget_tokens must be at least {LEAST_THINKING}, and below max_tokens")
        if claude := claude_named(as_text(self._body["model"])):
            self._check_settings(claude, thinking.get("type"))

    def _check_settings(self, claude: Claude, thinking: object) -> None:
        accepted = [
            None,
            claude.thinking_off,
            "adaptive" if claude.takes_adaptive_thinking else None,
            "enabled" if claude.takes_thinking_budget else None,
        ]
        require(thinking in accepted, f"thinking.type.{thinking} is not supported for this model")
        sampling = sorted(self._body.keys() & {"temperature", "top_p", "top_k"})
        if claude.version >= (4, 7):
            require(not sampling, f"this model does not support {' or '.join(sampling)}")
        elif claude.version >= (4, 1):
            has_both = {"temperature", "top_p"} <= set(sampling)
            require(not has_both, "temperature and top_p cannot both be specified for this model")

    def _read_message(self, message: Json) -> None:
        role, blocks = message.get("role"), self._blocks(message.get("content"))
        require(role in ("user", "assistant"), f"unknown role {role!r}")
        require(blocks, "each message needs content that is not empty")
        if role == "user":
            self._read_user(blocks)
        else:
            self._read_assistant(blocks)
        self._prefix = signature(self._prefix, role, blocks)

    def _read_user(self, blocks: list[Json]) -> None:
        results = [block for block in blocks if block.get("type") == "tool_result"]
        require(blocks[: len(results)] == results, "tool results must come before all else")
        for result in results:
            content, is_error = result.get("content"), bool(result.get("is_error"))
            require(content != [], "a tool result's content must not be an empty list")
            require(content or not is_error, "a tool result that is an error needs content")
            parts = [_part(block) for block in self._blocks(content or [])]
            is_text = all(isinstance(part, str) for part in parts)
            require(is_text or not is_error, "all content must be text if is_error is true")
            if not is_text and parts[0] == FAILED:
                parts, is_error = parts[1:], True
            self._transcript.result(result.get("tool_use_id"), parts, is_error=is_error)
        self._transcript.user(map(_part, blocks[len(results) :]))

    def _read_assistant(self, blocks: list[Json]) -> None:
        said: list[Part] = []
        calls: list[ToolCall] = []
        for block in blocks:
            if block.get("type") == "thinking":
                self._check_thinking(block)
            elif block.get("type") == "tool_use":
                calls.append(self._call(block))
            else:
                said.append(_part(block))
        self._transcript.assistant(text_in(said), calls)

    def _check_thinking(self, block: Json) -> None:
        given, right = as_text(block.get("signature")), self.sign(block.get("thinking"))
        is_genuine = given.partition(".")[0] == right.partition(".")[0]
        require(is_genuine, "Invalid `signature` in `thinking` block")
        require(given == right, "the thinking block is bound to a different conversation")

    def _call(self, block: Json) -> ToolCall:
        call_id = as_text(block.get("id"))
        require(_CALL_ID.fullmatch(call_id), f"{call_id!r} does not match {_CALL_ID.pattern}")
        require(call_id not in self._call_ids, f"tool_use ids must be unique: {call_id!r} is not")
        require(isinstance(block.get("input"), dict), "a tool_use's input must be an object")
        self._call_ids.add(call_id)
        return ToolCall(as_text(block.get("name")), block["input"], call_id)

    def _blocks(self, content: object) -> list[Json]:
        """Returns the blocks without cache marks, which may move without breaking a signature."""
        if isinstance(content, str):
            return [{"type": "text", "text": content}]
        blocks = [dict(block) for block in as_dicts(content)]
        self._cache_marks += sum(bool(block.pop("cache_control", None)) for block in blocks)
        return blocks


def _part(block: Json) -> Part:
    kind, source = block.get("type"), as_dict(block.get("source"))
    if kind == "text":
        require(as_text(block.get("text")).strip(), "text blocks must not be empty or blank")
        return as_text(block["text"])
    if kind not in ("image", "document"):
        raise InvalidInput(f"a block of type {kind!r} cannot stand here")
    if source.get("type") == "url":
        return file_at(source.get("url"), is_image=kind == "image")
    return Attachment(
        as_text(source.get("media_type")), source.get("data"), name=block.get("title")
    )
