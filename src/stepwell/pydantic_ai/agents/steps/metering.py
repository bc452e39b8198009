"""Sending Pydantic AI's own request, unchanged, as a model call that stepwell meters and traces."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from pydantic_ai import messages as theirs
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelRequestPart, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from stepwell import agents
from stepwell.agents import Identity, LoopTurn, Message, ModelError, Reply, Request, ToolSpec
from stepwell.errors import ConfigError
from stepwell.pydantic_ai.agents.storage import forms
from stepwell.pydantic_ai.models.chains import ask_in_turn, is_chain
from stepwell.pydantic_ai.models.history import attachment_of
from stepwell.pydantic_ai.models.identity import identity_of
from stepwell.pydantic_ai.models.replies import reply_of, response_of
from stepwell.pydantic_ai.models.sending import send, will_stream

WrapModel = Callable[[agents.Model], agents.Model]
"""Puts something of ours, such as `RateLimited`, around a model."""


class Asking:
    """The model calls of one turn."""

    def __init__(self, turn: LoopTurn[Any], wrap: WrapModel | None) -> None:
        self.turn = turn
        self.is_checked = False
        self.has_asked = False
        self.identity = Identity("", "")
        """That of the model which was asked last."""
        self._wrap = wrap
        self._errors: list[tuple[str, ModelError]] = []

    def around(self, model: Model) -> Model:
        return _Metered(model, self)

    def our_error(self, error: BaseException) -> ModelError | None:
        """The failed model calls that `error` stands for, if no hook has made it another error."""
        raised = list(_leaves(error))
        failed = [(name, ours) for name, ours in self._errors if _theirs(ours) in raised]
        if len(failed) > 1:
            return ModelError.of_several(failed)
        return failed[0][1] if failed else None

    async def request(
        self,
        model: Model,
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> ModelResponse:
        async def attempt(choice: Model) -> ModelResponse:
            own = choice.prepare_messages(messages, parameters) if is_chain(model) else messages
            marks = _marks_by_time(self.turn)
            return await self._ask(
                _Prepared(choice, own, settings, parameters, marks, self.is_checked)
            )

        try:
            return await ask_in_turn(model, attempt)
        except ModelError as error:
            self._errors.append((model.model_name, error))
            cause = _theirs(error)
        raise cause  # The agent's hooks know only Pydantic AI's errors.

    async def _ask(self, prepared: "_Prepared") -> ModelResponse:
        self.identity = prepared.identity
        reply = await self.turn.ask(
            prepared.as_ours,
            prepared.request,
            model=prepared if self._wrap is None else self._wrap(prepared),
            checked=self.is_checked,
        )
        self.has_asked = True
        if prepared.response is not None and prepared.said == reply.message:
            return prepared.response
        # Another model has answered, such as a test's, or a wrapper has changed the reply.
        usage = RequestUsage(
            input_tokens=reply.usage.input_tokens, output_tokens=reply.usage.output_tokens
        )
        response = replace(response_of(reply.message), usage=usage, model_name=reply.model)
        return replace(response, finish_reason="length") if reply.truncated else response


class _Metered(WrapperModel):
    def __init__(self, wrapped: Model, asking: Asking) -> None:
        super().__init__(wrapped)
        self._asking = asking

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        return await self._asking.request(
            self.wrapped, messages, model_settings, model_request_parameters
        )


class _Prepared:
    """A model of ours that sends one request. Our own form of it serves only to bound its cost."""

    def __init__(
        self,
        model: Model,
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
        marks: Mapping[int, Mapping[str, Any] | None],
        is_checked: bool,
    ) -> None:
        self.identity = identity_of(model, settings, stream=will_stream(model, not is_checked))
        self.as_ours = list(_as_ours(messages, self.identity, marks))
        self.request = _request_of(messages, parameters)
        self.response: ModelResponse | None = None
        self.said: Message | None = None
        self._send = partial(send, model, messages, settings, parameters, stream=not is_checked)

    async def complete(self, messages: list[Message], request: Request, /) -> Reply:
        if messages != self.as_ours or _prompt_in(request) != _prompt_in(self.request):
            raise ConfigError(
                "a model from wrap_model= cannot change what a durable agent sends: "
                "use a history processor or a hook of Pydantic AI's"
            )
        response = await self._send(max_tokens=request.max_tokens)
        reply = reply_of(response, self.identity)
        self.response, self.said = response, reply.message
        return reply


def _prompt_in(request: Request) -> object:
    return request.instructions, request.tools, request.output_schema


def _request_of(messages: Sequence[ModelMessage], parameters: ModelRequestParameters) -> Request:
    tools = [
        ToolSpec(
            re.sub(r"[^\w-]", "_", tool.name, flags=re.ASCII)[:64],
            tool.description or "",
            tool.parameters_json_schema,
        )
        for tool in (*parameters.function_tools, *parameters.output_tools)
    ]
    texts = [
        part.content
        for message in messages
        for part in message.parts
        if isinstance(part, theirs.SystemPromptPart)
    ]
    texts += [part.content for part in parameters.instruction_parts or ()]
    in_text = None if parameters.output_tools else parameters.output_object
    schema = None if in_text is None else in_text.json_schema
    return Request("\n\n".join(texts) or None, tools, output_schema=schema, accept_any=True)


def _marks_by_time(turn: LoopTurn[Any]) -> dict[int, Mapping[str, Any] | None]:
    replies = (each for each in turn.transcript if each.role == "assistant")
    return {forms.data_of(reply).get("at", 0): reply.marks for reply in replies}


def _as_ours(
    messages: Sequence[ModelMessage],
    identity: Identity,
    marks: Mapping[int, Mapping[str, Any] | None],
) -> Iterator[Message]:
    """A reply gets its marks back, since they hold what the provider counted of its prompt."""
    for message in messages:
        if isinstance(message, ModelRequest):
            parts = (p for p in message.parts if not isinstance(p, theirs.SystemPromptPart))
            yield from map(_part_as_ours, parts)
        else:
            reply = reply_of(message, identity).message
            yield replace(reply, marks=marks.get(_milliseconds(message.timestamp)))


def _part_as_ours(part: ModelRequestPart) -> Message:
    if isinstance(part, theirs.ToolReturnPart):
        text, files = _split(part.files)
        text, is_error = part.model_response_str() + text, part.outcome != "success"
        return Message("tool", text, (), part.tool_call_id, part.tool_name, is_error, None, files)
    if isinstance(part, theirs.UserPromptPart):
        return Message.user(
            *_split([part.content] if isinstance(part.content, str) else part.content)
        )
    return Message.note(text_of(part))


def text_of(part: ModelRequestPart) -> str:
    if isinstance(part, theirs.RetryFeedbackPart):
        return part.model_response()
    content = getattr(part, "content", None)
    return content if isinstance(content, str) else str(forms.dump_part(part))


def _split(content: Sequence[object]) -> tuple[str, list[agents.Attachment]]:
    texts, files = [], []
    for item in content:
        if isinstance(item, str | theirs.TextContent):
            texts.append(item if isinstance(item, str) else item.content)
        elif attachment := attachment_of(_bare(item)):
            files.append(attachment)
        elif isinstance(item, theirs.BinaryContent):
            texts.append(item.base64)  # So that its size counts.
    return "\n".join(texts), files


def _bare(item: object) -> object:
    """Without the settings that an attachment of ours cannot hold."""
    if isinstance(item, theirs.BinaryContent):
        return theirs.BinaryContent(item.data, media_type=item.media_type)
    if isinstance(item, theirs.FileUrl):
        return replace(item, force_download=False, vendor_metadata=None)
    return item


def _milliseconds(time: datetime) -> int:
    return round(time.timestamp() * 1000)


def _theirs(error: ModelError) -> BaseException:
    return error.__cause__ or error


def _leaves(error: BaseException) -> Iterator[BaseException]:
    yield error
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _leaves(each)
