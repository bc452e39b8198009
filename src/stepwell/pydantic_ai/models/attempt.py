"""One of Pydantic AI's models, asked once: what a budget charges and a span describes."""

import re
from collections.abc import Sequence
from dataclasses import replace

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from stepwell.agents import FittedTools, Message, ModelError, Reply, Request
from stepwell.pydantic_ai.models import requests
from stepwell.pydantic_ai.models.identity import identity_of
from stepwell.pydantic_ai.models.replies import as_fresh_start, reply_of, since_fresh_start
from stepwell.pydantic_ai.models.sending import send, will_stream

_ABOUT_THE_SCHEMA = re.compile(r"schema|grammar|response_format|output_?config", re.IGNORECASE)


class Attempt:
    """It sends again only after a refusal, which is not billed, of a signature or a schema."""

    response: ModelResponse
    """What the provider answered, for a chain's `fallback_on` to judge."""

    def __init__(self, model: Model, settings: ModelSettings | None, stream: bool) -> None:
        self._model, self._settings, self._stream = model, settings, stream
        self.identity = identity_of(model, settings, stream=will_stream(model, stream))

    async def complete(self, messages: list[Message], request: Request) -> Reply:
        if (name := requests.strict_model(self._model, self.identity)) is None:
            return await self._with_signatures(messages, request)
        tools = FittedTools(request, name)
        reply = await self._with_signatures(tools.as_offered(messages), tools.request)
        return tools.as_declared(reply)

    async def _with_signatures(self, messages: list[Message], request: Request) -> Reply:
        messages = since_fresh_start(messages, self.identity)
        try:
            return await self._with_schema(messages, request)
        except ModelError as error:
            is_stale = _was_refused(error) and error.code == "stale_reasoning"
            if not (is_stale and any(message.native for message in messages)):
                raise
        bare = [replace(message, native=None) for message in messages]
        return as_fresh_start(await self._with_schema(bare, request), self.identity)

    async def _with_schema(self, messages: Sequence[Message], request: Request) -> Reply:
        mode = requests.output_mode(self._model, request)
        try:
            return await self._send(messages, request, mode)
        except ModelError as error:
            is_enforced = request.output_schema is not None and mode != "prompted"
            if not (is_enforced and _was_refused(error) and _ABOUT_THE_SCHEMA.search(str(error))):
                raise
        return await self._send(messages, request, "prompted")

    async def _send(
        self, messages: Sequence[Message], request: Request, mode: requests.OutputMode
    ) -> Reply:
        parameters = requests.parameters_of(request, mode)
        self.response = await send(
            self._model,
            requests.messages_of(messages, self._model, self.identity),
            self._settings,
            parameters,
            max_tokens=request.max_tokens,
            stream=self._stream,
        )
        return reply_of(requests.with_answer_as_text(self.response, parameters), self.identity)


def _was_refused(error: ModelError) -> bool:
    return error.status in (400, 422) or not (error.sent or error.retryable)
