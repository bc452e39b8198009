"""Sends one request through one of Pydantic AI's models."""

from pydantic_ai import direct
from pydantic_ai.exceptions import ModelConnectionError
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.settings import ModelSettings

from stepwell.agents import stream_text
from stepwell.pydantic_ai.models.botocore_hooks import Watch, one_attempt
from stepwell.pydantic_ai.models.chains import unwrapped
from stepwell.pydantic_ai.models.failures import model_error
from stepwell.pydantic_ai.models.limits import within
from stepwell.pydantic_ai.models.secrets import hide_secrets


async def send(
    model: Model,
    messages: list[ModelMessage],
    settings: ModelSettings | None,
    parameters: ModelRequestParameters,
    *,
    max_tokens: int | None,
    stream: bool = True,
) -> ModelResponse:
    """Makes one request, which no SDK repeats, and passes its text to `stream_text`.

    `max_tokens` applies if it is lower than the settings' own. Raises ModelError, whose cause is
    Pydantic AI's exception. `model` is no chain: `ask_in_turn` takes those apart, so that each
    attempt is metered.
    """
    inner = unwrapped(model)
    settings = within(model, settings, max_tokens)
    if inner.provider is not None and "max_retries" not in inner.unsupported_settings:
        # An SDK's retry is a call that no budget sees. The client's other users keep theirs.
        settings = {**(settings or {}), "max_retries": 0}
    request = _streamed if will_stream(model, stream) else _plain
    watch = Watch()
    try:
        with one_attempt(inner) as watch:
            return _whole(await request(model, messages, settings, parameters), inner)
    except Exception as error:
        hide = hide_secrets(error, model, settings, watch.secrets)
        ours = model_error(error, hide, is_unsent=watch.is_unsent)
        if ours is None or ours is error:
            raise
        raise ours from error


def _whole(response: ModelResponse, model: Model) -> ModelResponse:
    """A stream that the server closed early ends like any other, but has no finish reason."""
    has_reason = response.finish_reason or "finish_reason" in (response.provider_details or {})
    is_converse = model.provider is not None and model.system == "bedrock"
    if not has_reason and (response.state == "incomplete" or is_converse):
        raise ModelConnectionError(model.model_name, "the stream was cut short", phase="read")
    return response


def will_stream(model: Model, wanted: bool) -> bool:
    if isinstance(inner := unwrapped(model), FunctionModel):
        return inner.stream_function is not None and (wanted or inner.function is None)
    return wanted and type(inner).request_stream is not Model.request_stream


async def _plain(
    model: Model,
    messages: list[ModelMessage],
    settings: ModelSettings | None,
    parameters: ModelRequestParameters,
) -> ModelResponse:
    return await direct.model_request(
        model,
        messages,
        model_settings=settings,
        model_request_parameters=parameters,
        instrument=False,
    )


async def _streamed(
    model: Model,
    messages: list[ModelMessage],
    settings: ModelSettings | None,
    parameters: ModelRequestParameters,
) -> ModelResponse:
    async with direct.model_request_stream(
        model,
        messages,
        model_settings=settings,
        model_request_parameters=parameters,
        instrument=False,
    ) as events:
        async for event in events:
            match event:
                case PartStartEvent(part=TextPart(content=text)):
                    stream_text(text)
                case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                    stream_text(text)
    return events.get()
