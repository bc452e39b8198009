"""Takes a `FallbackModel` apart, so that each of its attempts is a call of its own."""

from collections.abc import Awaitable, Callable
from copy import copy

from pydantic_ai.exceptions import FallbackExceptionGroup
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from stepwell.agents import ModelError

Attempt = Callable[[Model], Awaitable[ModelResponse]]


def unwrapped(model: Model) -> Model:
    while isinstance(model, WrapperModel):
        model = model.wrapped
    return model


def is_chain(model: Model) -> bool:
    return isinstance(unwrapped(model), FallbackModel)


def choices(model: Model) -> list[Model]:
    """Every model that may answer, in order, each inside the wrappers that are around it."""
    if not is_chain(model):
        return [model]
    return [choice for link in _opened(model)[1] for choice in choices(link)]


async def ask_in_turn(model: Model, attempt: Attempt) -> ModelResponse:
    """Runs `attempt` with one of the model's `choices` after another, as its `fallback_on` says.

    `fallback_on` is shown the cause of each ModelError, which is Pydantic AI's own exception.
    """
    if not is_chain(model):
        return await attempt(model)
    failures: list[tuple[str, ModelError]] = []
    others: list[Exception] = []

    async def noting_failure(choice: Model) -> ModelResponse:
        try:
            return await attempt(choice)
        except ModelError as error:
            failures.append((choice.model_name, error))
            cause = error.__cause__ or error
        except Exception as error:
            others.append(error)
            raise
        raise cause

    chain = _with_stand_ins(model, noting_failure)
    try:
        return await chain.request([], None, ModelRequestParameters())
    except FallbackExceptionGroup as group:
        if others:  # Such as OverBudget, which a wide `fallback_on` has caught.
            raise others[-1] from others[-1].__cause__
        if failures:
            raise ModelError.of_several(failures) from group
        raise ModelError("fallback_on rejected every reply", code="reply_rejected") from group
    except Exception as cause:
        last = next((error for _, error in failures if cause in (error, error.__cause__)), None)
        if last is None:
            raise
    raise last


def _opened(model: Model) -> tuple[FallbackModel, list[Model]]:
    """Returns a chain and its links. A wrapper around the chain is put around each link."""
    if isinstance(model, FallbackModel):
        return model, model.models
    assert isinstance(model, WrapperModel)
    chain, links = _opened(model.wrapped)
    wrappers: list[Model] = []
    for link in links:
        wrapper = copy(model)
        wrapper.wrapped = link
        wrappers.append(wrapper)
    return chain, wrappers


def _with_stand_ins(model: Model, attempt: Attempt) -> Model:
    # Only a FallbackModel can read its own `fallback_on`, so a copy of it does the choosing.
    if not is_chain(model):
        return _StandIn(model, attempt)
    chain, links = _opened(model)
    chain = copy(chain)
    chain.models = [_with_stand_ins(link, attempt) for link in links]
    return chain


class _StandIn(Model):
    def __init__(self, choice: Model, attempt: Attempt) -> None:
        super().__init__()
        self._choice, self._attempt = choice, attempt

    @property
    def model_name(self) -> str:
        return self._choice.model_name

    @property
    def system(self) -> str:
        return self._choice.system

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        return await self._attempt(self._choice)
