"""The model class for Anthropic and for any server that implements its Messages API."""

from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

from stepwell.agents.models.anthropic.reader import MessagesReader
from stepwell.agents.models.anthropic.writer import mark_for_cache, write_messages
from stepwell.agents.models.http import servers, settings
from stepwell.agents.models.http.model import HttpModel
from stepwell.agents.models.http.normalize import is_blank
from stepwell.agents.models.http.options import AnthropicOptions
from stepwell.agents.models.http.strict_schema import is_recursive, strict
from stepwell.agents.models.message import Message
from stepwell.agents.models.model import ModelError
from stepwell.agents.models.reply import Reply, Usage
from stepwell.agents.models.request import Request
from stepwell.agents.models.wire import Json
from stepwell.errors import ConfigError

DEFAULT_MAX_TOKENS = 8192

_MOST_PAUSES = 10


class Anthropic(HttpModel):
    """A model behind `POST {base_url}/v1/messages`.

    The format requires `max_tokens`. By default it is 8,192, plus any budget for `thinking`.
    """

    _FORMAT = "anthropic"
    _CONVENTION = servers.ANTHROPIC
    _PATH = "/v1/messages"
    _OPTIONS = AnthropicOptions.__optional_keys__

    if TYPE_CHECKING:

        def __init__(self, name: str, **options: Unpack[AnthropicOptions]) -> None: ...

    def _output_limit(self, given: int | None) -> int:
        thinking = self._settings.get("thinking")
        budget = thinking if type(thinking) is int else 0
        if given and given <= budget:
            raise ConfigError(f"max_tokens includes thinking, so it must be above {budget}")
        return given or DEFAULT_MAX_TOKENS + budget

    def _fields(self, messages: list[Message], request: Request) -> Json:
        limit = request.output_limit(self.max_tokens) or DEFAULT_MAX_TOKENS
        output: Json = {"effort": effort} if (effort := self._settings.get("effort")) else {}
        if request.output_schema is not None:
            schema = strict(request.output_schema, all_required=False)
            output["format"] = {"type": "json_schema", "schema": schema}
        fields = {
            "max_tokens": limit,
            "system": None if is_blank(request.instructions or "") else request.instructions,
            "messages": write_messages(messages),
            "tools": [tool.to_wire("input_schema") for tool in request.tools] or None,
            **self._given("temperature", "top_p", "top_k"),
            "stop_sequences": self._settings.get("stop"),
            "thinking": self._thinking(limit),
            "output_config": output or None,
        }
        if self._cache_control:
            mark_for_cache(fields, self._cache_control)
        return fields

    def _thinking(self, limit: int) -> Json | None:
        thinking = self._settings.get("thinking")
        if thinking is None:
            return None
        if isinstance(thinking, bool):
            return {"type": "adaptive" if thinking else "disabled"}
        # A request may have lowered the limit, which must still leave room for an answer.
        budget = thinking if thinking < limit else limit // 2
        if budget < settings.LEAST_THINKING:
            return None
        return {"type": "enabled", "budget_tokens": budget}

    def _enforces_schema(self, request: Request) -> bool:
        schema = request.output_schema or {}
        if self._extra.removes("output_config") or is_recursive(schema):
            return False
        return strict(schema, all_required=False) is not None

    async def _ask(self, body: Json, request: Request) -> Reply:
        """Sends the request, and resumes a reply that the server paused between its own tools."""
        so_far: list[Json] = []
        spent = Usage()
        asked = body
        for _ in range(_MOST_PAUSES + 1):
            reader = MessagesReader(self._origin, settings.output_limit(asked), so_far)
            reply = await self._post(asked, reader, request)
            spent += reply.usage
            if reply.finish != "pause_turn" or reply.tool_calls:
                return replace(reply, usage=spent)
            so_far = reader.content()
            asked = body | {
                "messages": [*body["messages"], {"role": "assistant", "content": so_far}]
            }
            if request.max_tokens:
                # The caller's limit covers the whole reply, across all of its pauses.
                left = min(body["max_tokens"], request.max_tokens - spent.output_tokens)
                if left <= body.get("thinking", {}).get("budget_tokens", 0):
                    break
                asked["max_tokens"] = left
        raise ModelError(
            f"the server's own tools had not ended after {spent.output_tokens} tokens of output",
            code="pause_turn",
        )
