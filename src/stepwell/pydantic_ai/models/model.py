"""Any of Pydantic AI's models as a model of stepwell's."""

from collections.abc import Sequence

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model, parse_model_id
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.settings import ModelSettings

from stepwell.agents import Identity, Message, Reply, Request, Router
from stepwell.errors import ConfigError
from stepwell.pydantic_ai.models.attempt import Attempt
from stepwell.pydantic_ai.models.chains import ask_in_turn, choices
from stepwell.pydantic_ai.models.clients import ModelPerLoop
from stepwell.pydantic_ai.models.identity import identity_from, identity_of


class PydanticModel(Router):
    """Makes one of Pydantic AI's models serve an agent. Constructing it connects to nothing.

    Args:
        model: A model of Pydantic AI's, or its string, such as "bedrock:NAME". A string needs its
            credentials only at the first call.
        settings: Pydantic AI's settings, which go over the model's own.
        max_tokens: The most that one reply may use. It goes over both of those.
        stream: Have the reply streamed, if the model can. `complete` still returns it whole.
    """

    def __init__(
        self,
        model: Model | str,
        *,
        settings: ModelSettings | None = None,
        max_tokens: int | None = None,
        stream: bool = True,
    ) -> None:
        if not isinstance(settings, dict | None):
            raise ConfigError(f"settings must be a ModelSettings, not {type(settings).__name__}")
        self._settings: ModelSettings = {**(settings or {})}
        if max_tokens is not None:
            self._settings["max_tokens"] = max_tokens
        if type(limit := self._settings.get("max_tokens", 1)) is not int or limit < 1:
            raise ConfigError(f"max_tokens must be a positive integer, not {limit!r}")
        self.models = tuple(map(_Choice, _identities(model, self._settings)))
        """The models that may answer, each with its `identity`."""
        self._per_loop = ModelPerLoop(model)
        self._stream = stream

    def __repr__(self) -> str:
        return f"PydanticModel({', '.join(repr(each.identity.name) for each in self.models)})"

    async def complete(self, messages: Sequence[Message], request: Request | None = None) -> Reply:
        """Asks the model once, or each model of a `FallbackModel` in turn. Raises ModelError."""
        replies: list[Reply] = []

        async def ask(choice: Model) -> ModelResponse:
            attempt = Attempt(choice, self._settings or None, self._stream)
            replies.append(await self.ask(attempt, messages, request or Request()))
            return attempt.response

        await ask_in_turn(await self._per_loop.get(), ask)
        return replies[-1]


class _Choice:
    def __init__(self, identity: Identity) -> None:
        self.identity = identity


def _identities(model: Model | str, settings: ModelSettings) -> list[Identity]:
    if isinstance(model, Model):
        return [identity_of(choice, settings) for choice in choices(model)]
    if not isinstance(model, str):
        raise ConfigError(
            f"PydanticModel takes a Pydantic AI model or its string, not {type(model).__name__}"
        )
    provider, name = parse_model_id(model)
    if model == "test":
        provider = model
    elif not (provider and name.strip()):
        raise ConfigError(f'unknown model {model!r}: write "google:NAME" or the like')
    else:
        try:
            infer_provider_class(provider)
        except (ValueError, ImportError) as error:
            raise ConfigError(f"{model!r} cannot be used: {error}") from error
    return [identity_from(provider.removeprefix("gateway/"), name, dict(settings), None)]
