"""A model that wraps several others, and asks the next whenever one fails."""

from collections.abc import Callable, Sequence

from stepwell.agents.models.identity import identities
from stepwell.agents.models.message import Message
from stepwell.agents.models.model import Model, ModelError
from stepwell.agents.models.reply import Reply
from stepwell.agents.models.request import Request
from stepwell.agents.models.resolve import resolve_model
from stepwell.agents.models.router import Router
from stepwell.agents.models.sending import when_there_is_room
from stepwell.errors import ConfigError
from stepwell.telemetry.loggers import get_logger

logger = get_logger(__name__)


class Fallback(Router):
    """Asks its models in order until one answers. Every call begins with the first model.

    Args:
        models: Models, or strings such as "anthropic:NAME".
        when: Says whether an error is a reason to ask the next model. By default every error is.
    """

    def __init__(
        self, *models: Model | str, when: Callable[[ModelError], bool] | None = None
    ) -> None:
        self.models = tuple(resolve_model(m) if isinstance(m, str) else m for m in models)
        self._when = when
        if not models:
            raise ConfigError("Fallback needs models: Fallback(first, second)")
        for model in self.models:
            if isinstance(model, type) or not hasattr(model, "complete"):
                raise ConfigError(
                    'each of a Fallback\'s models is a string such as "openai:NAME" or an object '
                    f"with a complete method, not {type(model).__name__}"
                )

    def __repr__(self) -> str:
        return f"Fallback({', '.join(map(repr, self.models))})"

    async def complete(self, messages: Sequence[Message], request: Request | None = None) -> Reply:
        """Returns the reply of the first model that answers.

        Raises one ModelError that names every failure if no model answers. An error that `when`
        rejects is raised at once.
        """
        return await when_there_is_room(lambda: self._ask_each(messages, request or Request()))

    async def _ask_each(self, messages: Sequence[Message], request: Request) -> Reply:
        failures: list[tuple[str, ModelError]] = []
        for model in self.models:
            name = identities(model)[0].name
            if failures:
                failed, why = failures[-1]
                logger.warning("%s failed (%s): asking %s", failed, why.code or why.status, name)
            try:
                return await self.ask(model, messages, request)
            except ModelError as error:
                if self._when and not self._when(error):
                    raise
                failures.append((name, error))
        raise ModelError.of_several(failures)
