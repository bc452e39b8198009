"""The model that a test has put in place of all of an agent's models."""

from contextlib import AbstractContextManager

from stepwell.agents.errors import StepMisuse
from stepwell.agents.models import Model
from stepwell.runtime.resources.source import Override, overriding


class ModelOverride:
    """No context variable holds it, since a node that is already running would not see one."""

    def __init__(self, overrides: list[Override]) -> None:
        self._overrides = overrides

    def setting(self, model: Model) -> AbstractContextManager[None]:
        return overriding(self._overrides, model)

    def get(self) -> Model | None:
        if not (latest := self._overrides[-1:]):  # Another thread may end a block at any time.
            return None
        if latest[0].problem is not None:
            raise StepMisuse(latest[0].problem)
        model: Model = latest[0].value
        return model
