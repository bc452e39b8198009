"""One `chat` span for each model call, whichever class makes it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from stepwell.agents.models.guard.custom_models import watching
from stepwell.agents.models.identity import Identity, declared_by
from stepwell.agents.models.message import Message
from stepwell.agents.models.model import Model, ModelError
from stepwell.agents.models.no_answer import check_answer, check_stop
from stepwell.agents.models.reply import Reply
from stepwell.agents.models.request import Request
from stepwell.agents.models.sending import is_put_off, through_gate
from stepwell.agents.models.streaming import Listener, Listening, Speaking
from stepwell.errors import InvalidInput
from stepwell.telemetry import genai, names, providers

_EMPTY_REQUEST = Request()


@dataclass(slots=True)
class _Call:
    operation: genai.Operation
    open_to_adoption: bool
    """True for the span of a custom model, until a built-in model inside it takes the span over."""
    adopted: bool = False


_current: ContextVar[_Call | None] = ContextVar("stepwell.model_call", default=None)


class SelfTraced(ABC):
    """A model that creates its own spans, so that `traced_complete` adds none."""

    @abstractmethod
    async def complete(
        self, messages: Sequence[Message], request: Request | None = None
    ) -> Reply: ...


class TracedModel(SelfTraced):
    """The base of the built-in models, which are traced wherever they are called."""

    identity: Identity

    async def complete(self, messages: Sequence[Message], request: Request | None = None) -> Reply:
        """Ask the model once. Raises ModelError."""
        return await through_gate(self, messages, request or _EMPTY_REQUEST, self._checked_answer)

    async def _checked_answer(self, messages: Sequence[Message], request: Request) -> Reply:
        with Speaking():
            reply = await self._traced_answer(messages, request)
            check_stop(reply)
            return reply

    async def _traced_answer(self, messages: Sequence[Message], request: Request) -> Reply:
        if not providers.enabled():
            return await self._answer(messages, request)
        # A custom model that wraps this one already has a span for the call. A second call inside
        # the wrapper (a fallback, say) gets its own span, so no tokens are counted twice.
        outer = _current.get()
        if outer and outer.open_to_adoption:
            outer.open_to_adoption, outer.adopted = False, True
            _rename(outer.operation, self.identity, request)
            reply = await self._answer(messages, request)
            _describe_reply(outer.operation, reply)
            return reply
        return await _in_span(self.identity, self._answer, messages, request, adoptable=False)

    @abstractmethod
    async def _answer(self, messages: Sequence[Message], request: Request) -> Reply: ...


async def traced_complete(
    model: Model, messages: Sequence[Message], request: Request, listener: Listener | None = None
) -> Reply:
    """Call any model, and give a custom model the same span that a built-in one has.

    If `listener` receives any text, the text since its last reset equals the reply's text.
    """
    if listener is not None:
        with Listening(listener) as stream:
            reply = await traced_complete(model, messages, request)
            stream.settle(reply.text)
            return reply

    async def answer(messages: Sequence[Message], request: Request) -> Reply:
        # A copy, so that a model cannot change the caller's transcript.
        reply = await model.complete(list(messages), request)
        if not isinstance(reply, Reply):
            raise InvalidInput(
                f"{type(model).__name__}.complete must return a Reply, not {type(reply).__name__}"
            )
        return reply if reply.answered_by else replace(reply, answered_by=declared_by(model))

    async def traced_answer(messages: Sequence[Message], request: Request) -> Reply:
        with Speaking(), watching(model):
            if not providers.enabled():
                return await answer(messages, request)
            return await _in_span(declared_by(model), answer, messages, request, adoptable=True)

    if _traces_itself(model):
        reply = await answer(messages, request)
    else:
        reply = await through_gate(model, messages, request, traced_answer)
    if not request.accept_any:
        check_answer(reply, messages, request)
    return reply


def is_built_in(model: object) -> bool:
    # A subclass that overrides `complete` may answer without calling the traced method.
    return isinstance(model, TracedModel) and type(model).complete is TracedModel.complete


def _traces_itself(model: Model) -> bool:
    return is_built_in(model) if isinstance(model, TracedModel) else isinstance(model, SelfTraced)


def note_first_chunk() -> None:
    """Record on the current call's span that its stream has begun."""
    if call := _current.get():
        call.operation.first_chunk()


async def _in_span(
    identity: Identity,
    answer: Callable[[Sequence[Message], Request], Awaitable[Reply]],
    messages: Sequence[Message],
    request: Request,
    *,
    adoptable: bool,
) -> Reply:
    with genai.ChatSpan(
        identity.provider, identity.name, identity.server, _settings(identity, request)
    ) as operation:
        if operation.wants_content:
            _describe_input(operation, messages, request)
        if outer := _current.get():
            outer.adopted = True
        call = _Call(operation, adoptable)
        token = _current.set(call)
        try:
            reply = await answer(messages, request)
        except ModelError as error:
            operation.fail(str(error.code or error.status or "ModelError"), str(error))
            raise
        finally:
            operation.is_put_off = is_put_off.get()()
            call.open_to_adoption = False
            _current.reset(token)
        if not call.adopted:
            _describe_reply(operation, reply)
        return reply


def _rename(operation: genai.Operation, identity: Identity, request: Request) -> None:
    operation.identify(identity.provider, identity.name, identity.server)
    operation.set(_settings(identity, request))


def _settings(identity: Identity, request: Request) -> dict[str, Any]:
    return identity.settings | {
        names.REQUEST_MAX_TOKENS: request.output_limit(identity.max_tokens),
        names.OUTPUT_TYPE: None if request.output_schema is None else "json",
    }


def _describe_input(
    operation: genai.Operation, messages: Sequence[Message], request: Request
) -> None:
    operation.set_input([_content(message) for message in messages])
    if request.instructions:
        instructions = [{"type": "text", "content": request.instructions}]
        operation.set_content(names.SYSTEM_INSTRUCTIONS, instructions)
    if request.tools:
        tools = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
            }
            for tool in request.tools
        ]
        operation.set_content(names.TOOL_DEFINITIONS, tools)


def _describe_reply(operation: genai.Operation, reply: Reply) -> None:
    usage = reply.usage
    billed_output = usage.output_tokens + usage.unlisted_tokens
    operation.dimensions[names.RESPONSE_MODEL] = reply.model
    operation.set(
        {
            names.RESPONSE_ID: reply.id,
            names.RESPONSE_MODEL: reply.model,
            names.FINISH_REASONS: [reply.finish] if reply.finish else None,
            names.INPUT_TOKENS: usage.input_tokens if usage.reported else None,
            names.OUTPUT_TOKENS: billed_output if usage.reported else None,
            names.CACHE_READ_TOKENS: usage.cache_read_tokens or None,
            names.CACHE_WRITE_TOKENS: usage.cache_write_tokens or None,
            names.REASONING_TOKENS: usage.reasoning_tokens or None,
        }
    )
    if usage.reported:
        operation.count_tokens(usage.input_tokens, billed_output)
    if operation.wants_content:
        finish = {"finish_reason": reply.finish} if reply.finish else {}
        operation.set_content(names.OUTPUT_MESSAGES, [_content(reply.message) | finish])


def _content(message: Message) -> dict[str, Any]:
    if message.role == "tool":
        result = {"type": "tool_call_response", "id": message.call_id, "response": message.text}
        return {"role": "tool", "parts": [result]}
    text = [{"type": "text", "content": message.text}] if message.text else []
    calls = [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]
    return {"role": "system" if message.role == "note" else message.role, "parts": [*text, *calls]}
