"""Pydantic AI's models, toolsets and agents, with a job for each step."""

from stepwell.errors import ConfigError

try:
    import pydantic_ai  # noqa: F401
except ModuleNotFoundError as error:
    raise ConfigError(
        f'stepwell.pydantic_ai needs {error.name}: run pip install "stepwell[pydantic-ai]"'
    ) from None

from stepwell.pydantic_ai.agents.durable import DurableOptions, durable
from stepwell.pydantic_ai.context import current_context
from stepwell.pydantic_ai.models.model import PydanticModel
from stepwell.pydantic_ai.toolsets.toolset import PydanticToolset

__all__ = ["DurableOptions", "PydanticModel", "PydanticToolset", "current_context", "durable"]
