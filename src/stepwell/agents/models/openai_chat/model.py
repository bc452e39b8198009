"""The model class for OpenAI and for any server that implements its Chat Completions API."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar, Self, Unpack

from stepwell.agents.models.http import servers, settings
from stepwell.agents.models.http.options import OpenAIChatOptions
from stepwell.agents.models.message import Message
from stepwell.agents.models.model import Model, ModelError
from stepwell.agents.models.openai_chat.dialect import Dialect, dialect_of
from stepwell.agents.models.openai_chat.reader import ChatReader
from stepwell.agents.models.openai_chat.writer import write_messages
from stepwell.agents.models.quirks.refused_fields import AdaptingModel
from stepwell.agents.models.reply import Reply
from stepwell.agents.models.request import Request
from stepwell.agents.models.schemas.openai import format_fields, function_fields
from stepwell.agents.models.wire import Json
from stepwell.errors import ConfigError


class OpenAIChat(AdaptingModel):
    """A model behind `POST {base_url}/chat/completions`, where `base_url` includes `/v1`."""

    _FORMAT = "openai-chat"
    _CONVENTION = servers.OPENAI
    _PATH = "/chat/completions"
    _API_TYPE = "chat_completions"
    _OPTIONS = OpenAIChatOptions.__optional_keys__
    _DISPENSABLE: ClassVar[Mapping[str, str]] = {
        # A server that does not name the new field may ignore it, which would lift the limit.
        "max_tokens": "max_completion_tokens",
        "max_completion_tokens": "max_completion_tokens",
        "stream_options": "stream_options",
    }

    _make_responses: Callable[[], Model] | None = None
    _responses: Model | None = None

    if TYPE_CHECKING:

        def __init__(self, name: str, **options: Unpack[OpenAIChatOptions]) -> None: ...

    def _if_sent_to_responses(self, make: Callable[[], Model]) -> Self:
        """Has calls go to the model that `make` returns, once the server asks for Responses."""
        self._make_responses = make
        return self

    async def _answer(self, messages: Sequence[Message], request: Request) -> Reply:
        if self._responses is not None:
            return await self._responses.complete(list(messages), request)
        try:
            return await super()._answer(messages, request)
        except ModelError as error:
            # OpenAI's newer models take tools only there, behind a gateway too.
            is_sent_on = error.status in (400, 404) and "v1/responses" in str(error)
            if not (is_sent_on and self._make_responses):
                raise
            # A setting may exist only in Chat, or the gateway may not serve Responses.
            with suppress(ConfigError):
                responses = self._make_responses()
                try:
                    reply = await responses.complete(list(messages), request)
                except ModelError as other:
                    raise error if other.status in (404, 405) else other from None
                self._responses = responses
                return reply
            raise

    def _fields(self, messages: list[Message], request: Request) -> Json:
        dialect, vendor, schema = self._dialect, self._server.vendor_name, request.output_schema
        with_usage = self.stream and dialect.takes_stream_options
        functions = [function_fields(tool, vendor, self.name) for tool in request.tools]
        fields = {
            "messages": write_messages(messages, request, dialect),
            "tools": [{"type": "function", "function": function} for function in functions] or None,
            "stream_options": {"include_usage": True} if with_usage else None,
            dialect.limit_field: request.output_limit(self.max_tokens),
            **self._given("temperature", "top_p", "top_k", "stop"),
            **self._given("presence_penalty", "frequency_penalty"),
            "random_seed" if vendor == "mistral_ai" else "seed": self._settings.get("seed"),
            "reasoning_effort": self._settings.get("effort"),
            "cache_control": self._cache_control if vendor == "openrouter" else None,
        }
        if schema is not None:
            fields["response_format"] = {
                "type": "json_schema",
                "json_schema": format_fields(schema, vendor, self.name),
            }
        return fields

    def _enforces_schema(self, request: Request) -> bool:
        if request.tools and not self._dialect.takes_schema_with_tools:
            return False
        return self._dialect.takes_schema and not self._extra.removes("response_format")

    async def _ask(self, body: Json, request: Request) -> Reply:
        reader = ChatReader(self._origin, settings.output_limit(body))
        return await self._post(body, reader, request)

    @property
    def _dialect(self) -> Dialect:
        return dialect_of(self._server.vendor_name, self.name, self._refused)
