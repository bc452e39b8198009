"""The model class for Anthropic and for any server that implements its Messages API."""

from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Unpack

from stepwell.agents.models.anthropic.claude import claude_named
from stepwell.agents.models.anthropic.reader import MessagesReader
from stepwell.agents.models.anthropic.server_tools import container_field
from stepwell.agents.models.anthropic.thinking import default_limit, write_thinking
from stepwell.agents.models.anthropic.writer import mark_for_cache, write_messages
from stepwell.agents.models.http import servers, settings
from stepwell.agents.models.http.model import HttpModel
from stepwell.agents.models.http.normalize import is_blank
from stepwell.agents.models.http.options import AnthropicOptions
from stepwell.agents.models.message import Message
from stepwell.agents.models.model import ModelError
from stepwell.agents.models.reply import Reply, Usage
from stepwell.agents.models.request import Request
from stepwell.agents.models.schemas.anthropic import enforced_output, write_tools
from stepwell.agents.models.sending import before_continuing
from stepwell.agents.models.wire import Json, serialise
from stepwell.errors import ConfigError

_PAUSES = ("pause_turn", "compaction")
_MOST_PAUSES = 10


class Anthropic(HttpModel):
    """A model behind `POST {base_url}/v1/messages`.

    The format requires `max_tokens`. By default it is 32,000 for Claude, or if reasoning is asked
    for, and otherwise 8,192.
    """

    _FORMAT = "anthropic"
    _CONVENTION = servers.ANTHROPIC
    _PATH = "/v1/messages"
    _OPTIONS = AnthropicOptions.__optional_keys__

    if TYPE_CHECKING:

        def __init__(self, name: str, **options: Unpack[AnthropicOptions]) -> None: ...

    def _output_limit(self, given: int | None) -> int | None:
        thinking = self._settings.get("thinking")
        budget = thinking if type(thinking) is int else 0
        if given and given <= budget:
            raise ConfigError(f"max_tokens includes thinking, so it must be above {budget}")
        return given

    @property
    def _default_limit(self) -> int:
        thinking, effort = self._settings.get("thinking"), self._settings.get("effort")
        return default_limit(claude_named(self.name), thinking, effort)

    def _locate(self) -> None:
        super()._locate()
        if not self._extra.lifts_limit:
            self.identity = replace(self.identity, default_max_tokens=self._default_limit)

    def _fields(self, messages: list[Message], request: Request) -> Json:
        claude = claude_named(self.name)
        thinking, effort = self._settings.get("thinking"), self._settings.get("effort")
        most = self.max_tokens or self._default_limit
        limit = request.output_limit(most) or most
        if claude and thinking is False and not claude.thinking_off:
            effort = effort or "low"  # The nearest that this model has to no thinking.
        output: Json = {"effort": effort} if effort else {}
        if request.output_schema is not None:
            output["format"] = {"type": "json_schema", "schema": enforced_output(request)}
        fields = {
            "max_tokens": limit,
            "system": None if is_blank(request.instructions or "") else request.instructions,
            "messages": write_messages(messages),
            "tools": write_tools(request, self.name) or None,
            **self._given("temperature", "top_p", "top_k"),
            "stop_sequences": self._settings.get("stop"),
            "thinking": write_thinking(claude, thinking, limit),
            "container": container_field(messages, self._extra.over({}, request)),
            "output_config": output or None,
        }
        if self._cache_control:
            mark_for_cache(fields, self._cache_control)
        return fields

    def _enforces_schema(self, request: Request) -> bool:
        return not self._extra.removes("output_config") and enforced_output(request) is not None

    async def _ask(self, body: Json, request: Request) -> Reply:
        """Sends the request, and resumes a reply that the server paused between its own tools."""
        so_far: list[Json] = []
        spent = Usage()
        asked, container = body, ""
        limit = settings.output_limit(body) or self._default_limit
        budget = body.get("thinking", {}).get("budget_tokens", 0)
        caches_an_hour = self._cache_control is not None and "ttl" in self._cache_control
        for pauses in count():
            reader = MessagesReader(self._origin, asked, so_far, caches_an_hour=caches_an_hour)
            reader.container = container
            reply = await self._post(asked, reader, request)
            spent += reply.usage
            if reply.finish not in _PAUSES or reply.tool_calls:
                return replace(reply, usage=spent)
            so_far, container = reader.content(), reader.container
            # The caller's limit covers the whole reply, across all of its pauses.
            left = request.max_tokens - spent.output_tokens if request.max_tokens else limit
            if pauses == _MOST_PAUSES or left <= budget:
                break
            allowed = await before_continuing(reply.usage, len(serialise({"content": so_far})))
            if allowed and allowed <= budget:
                break
            asked = body | {
                "messages": [*body["messages"], {"role": "assistant", "content": so_far}],
                "max_tokens": min(limit, left, allowed or limit),
            }
            if container:
                asked["container"] = container
        raise ModelError(
            f"the server's own tools had not ended after {spent.output_tokens} tokens of output",
            code="pause_turn",
        )
