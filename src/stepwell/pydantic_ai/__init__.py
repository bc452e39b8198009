"""Pydantic AI's models, toolsets and agents, with a job for each step."""

from stepwell.pydantic_ai.context import current_context

__all__ = ["current_context"]
