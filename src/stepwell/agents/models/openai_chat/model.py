"""The model class for OpenAI and for any server that implements its Chat Completions API."""

from typing import TYPE_CHECKING, Unpack

from stepwell.agents.models.http import servers, settings
from stepwell.agents.models.http.model import HttpModel
from stepwell.agents.models.http.options import OpenAIChatOptions
from stepwell.agents.models.http.strict_schema import openai_format
from stepwell.agents.models.message import Message
from stepwell.agents.models.openai_chat.dialect import Dialect, dialect_of
from stepwell.agents.models.openai_chat.reader import ChatReader
from stepwell.agents.models.openai_chat.writer import write_messages, write_tool
from stepwell.agents.models.reply import Reply
from stepwell.agents.models.request import Request
from stepwell.agents.models.wire import Json


class OpenAIChat(HttpModel):
    """A model behind `POST {base_url}/chat/completions`, where `base_url` includes `/v1`."""

    _FORMAT = "openai-chat"
    _CONVENTION = servers.OPENAI
    _PATH = "/chat/completions"
    _API_TYPE = "chat_completions"
    _OPTIONS = OpenAIChatOptions.__optional_keys__

    if TYPE_CHECKING:

        def __init__(self, name: str, **options: Unpack[OpenAIChatOptions]) -> None: ...

    def _fields(self, messages: list[Message], request: Request) -> Json:
        dialect, vendor, schema = self._dialect, self._server.vendor_name, request.output_schema
        with_usage = self.stream and dialect.takes_stream_options
        fields = {
            "messages": write_messages(messages, request, dialect),
            "tools": [write_tool(tool) for tool in request.tools] or None,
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
                "json_schema": openai_format(schema),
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
        return dialect_of(self._server.vendor_name, self.name)
