"""The model class for OpenAI's Responses API and for any server that implements it."""

import re
from typing import TYPE_CHECKING, Unpack

from stepwell.agents.models.http import servers, settings
from stepwell.agents.models.http.model import HttpModel
from stepwell.agents.models.http.options import ModelOptions
from stepwell.agents.models.http.strict_schema import openai_format
from stepwell.agents.models.message import Message
from stepwell.agents.models.openai_responses.reader import ResponseReader
from stepwell.agents.models.openai_responses.writer import write_input, write_tool
from stepwell.agents.models.reply import Reply
from stepwell.agents.models.request import Request
from stepwell.agents.models.wire import Json

# These models may refuse a request that asks for encrypted reasoning.
_NEVER_REASONS = re.compile(r"(ft:)?(chat)?gpt-[34]")


class OpenAIResponses(HttpModel):
    """A model behind `POST {base_url}/responses`, where `base_url` includes `/v1`.

    The server is asked to store nothing: reasoning comes back encrypted, in the transcript.
    """

    _FORMAT = "openai-responses"
    _CONVENTION = servers.OPENAI
    _PATH = "/responses"
    _API_TYPE = "responses"
    _OPTIONS = ModelOptions.__optional_keys__

    if TYPE_CHECKING:

        def __init__(self, name: str, **options: Unpack[ModelOptions]) -> None: ...

    def _fields(self, messages: list[Message], request: Request) -> Json:
        effort, schema = self._settings.get("effort"), request.output_schema
        is_openrouter = self._server.vendor_name == "openrouter"
        fields = {
            "instructions": request.instructions or None,
            "input": write_input(messages, self._server),
            "tools": [write_tool(tool) for tool in request.tools] or None,
            "store": False,
            "include": None if _NEVER_REASONS.match(self.name) else ["reasoning.encrypted_content"],
            "max_output_tokens": request.output_limit(self.max_tokens),
            **self._given("temperature", "top_p"),
            "reasoning": {"effort": effort} if effort else None,
            "cache_control": self._cache_control if is_openrouter else None,
        }
        if schema is not None:
            fields["text"] = {"format": {"type": "json_schema", **openai_format(schema)}}
        return fields

    def _enforces_schema(self, request: Request) -> bool:
        return not self._extra.removes("text")

    async def _ask(self, body: Json, request: Request) -> Reply:
        wants_json = request.output_schema is not None
        reader = ResponseReader(self._origin, settings.output_limit(body), wants_json=wants_json)
        return await self._post(body, reader, request)
