"""The model that a test has put in place of all of an agent's models."""

from collections.abc import Iterator
from contextlib import contextmanager

from stepwell.agents.errors import StepMisuse
from stepwell.agents.models import Model
from stepwell.runtime.resources.source import Override


class ModelOverride:
    """No context variable holds it, since a node that is already running would not see one."""

    def __init__(self, overrides: list[Override]) -> None:
        self._overrides = overrides

    @contextmanager
    def setting(self, model: Model) -> Iterator[None]:
        self._overrides.append(override := Override(model))
        try:
            yield
        finally:
            self._overrides.remove(override)

    def get(self) -> Model | None:
        if not (latest := self._overrides[-1:]):  # Another thread may end a block at any time.
            return None
        if latest[0].problem is not None:
            raise StepMisuse(latest[0].problem)
        model: Model = latest[0].value
        return model
