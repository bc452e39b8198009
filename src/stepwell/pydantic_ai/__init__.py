"""Pydantic AI's models, toolsets and agents, with a job for each step."""

from stepwell.pydantic_ai.agents.durable import DurableOptions, durable
from stepwell.pydantic_ai.context import current_context
from stepwell.pydantic_ai.models.model import PydanticModel
from stepwell.pydantic_ai.toolsets.toolset import PydanticToolset

__all__ = ["DurableOptions", "PydanticModel", "PydanticToolset", "current_context", "durable"]
