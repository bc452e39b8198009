"""The model class for OpenAI's Responses API and for any server that implements it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Self, Unpack

from stepwell.agents.models.http import servers, settings
from stepwell.agents.models.http.options import ModelOptions
from stepwell.agents.models.message import Message
from stepwell.agents.models.model import Model
from stepwell.agents.models.openai_responses.reader import ResponseReader
from stepwell.agents.models.openai_responses.writer import write_input
from stepwell.agents.models.quirks import openai_models
from stepwell.agents.models.quirks.refused_fields import AdaptingModel
from stepwell.agents.models.reply import Reply
from stepwell.agents.models.request import Request
from stepwell.agents.models.schemas.openai import format_fields, function_fields
from stepwell.agents.models.wire import Json


class OpenAIResponses(AdaptingModel):
    """A model behind `POST {base_url}/responses`, where `base_url` includes `/v1`.

    The server is asked to store nothing: reasoning comes back encrypted, in the transcript.
    """

    _FORMAT = "openai-responses"
    _CONVENTION = servers.OPENAI
    _PATH = "/responses"
    _API_TYPE = "responses"
    _OPTIONS = ModelOptions.__optional_keys__
    _DISPENSABLE: ClassVar[Mapping[str, str]] = {
        "include": "[Ee]ncrypted.content is not supported|['\"`]include",
    }

    _elsewhere: Callable[[], Model] | None = None

    if TYPE_CHECKING:

        def __init__(self, name: str, **options: Unpack[ModelOptions]) -> None: ...

    def _off_openais_host(self, make: Callable[[], Model]) -> Self:
        """Has calls go to the model that `make` returns, if the host turns out to be another."""
        self._elsewhere = make
        return self

    async def _answer(self, messages: Sequence[Message], request: Request) -> Reply:
        self._require_server()  # This reads an environment that was loaded since `__init__`.
        if self._elsewhere and self._server.vendor_name != "openai":
            return await self._elsewhere().complete(list(messages), request)
        return await super()._answer(messages, request)

    def _fields(self, messages: list[Message], request: Request) -> Json:
        effort, schema = self._settings.get("effort"), request.output_schema
        vendor = self._server.vendor_name
        instructions, items = request.instructions, write_input(messages, self._server, self.name)
        if instructions and openai_models.is_at_least(self.name, 6, 2):
            # These models read `instructions` after the input, where no cache covers them.
            instructions, items = None, [{"role": "developer", "content": instructions}, *items]
        functions = [function_fields(tool, vendor, self.name) for tool in request.tools]
        fields = {
            "instructions": instructions or None,
            "input": items,
            # If `strict` is left out, the server may treat it as true.
            "tools": [{"type": "function", "strict": False, **f} for f in functions] or None,
            "store": False,
            "include": ["reasoning.encrypted_content"] if self._may_reason else None,
            "max_output_tokens": self._limit_for(request),
            **self._given("temperature", "top_p"),
            "reasoning": {"effort": effort} if effort else None,
            "cache_control": self._cache_control if vendor == "openrouter" else None,
        }
        if schema is not None:
            format = format_fields(schema, vendor, self.name)
            fields["text"] = {"format": {"type": "json_schema", **format}}
        return fields

    @property
    def _may_reason(self) -> bool:
        is_older = openai_models.is_openais(self.name) and not openai_models.reasons(self.name)
        return not (is_older or "include" in self._refused)

    def _limit_for(self, request: Request) -> int | None:
        limit = request.output_limit(self.max_tokens)
        if limit and (self._server.is_openai or openai_models.is_openais(self.name)):
            return max(limit, openai_models.LEAST_OUTPUT_TOKENS)
        return limit

    def _enforces_schema(self, request: Request) -> bool:
        return not self._extra.removes("text")

    async def _ask(self, body: Json, request: Request) -> Reply:
        wants_json = request.output_schema is not None
        reader = ResponseReader(self._origin, settings.output_limit(body), wants_json=wants_json)
        return await self._post(body, reader, request)
