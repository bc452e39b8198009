"""Pydantic AI's models, toolsets and agents, with a job for each step."""
