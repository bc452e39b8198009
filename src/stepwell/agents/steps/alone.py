"""What the job of a tool or a step returns when a test performs it alone."""

from typing import Any

from pydantic import BaseModel, Field


class Performed(BaseModel):
    """Takes the function's own value to the test, even from an isolated process, unstored."""

    value: Any = Field(exclude=True)
    problem: str | None = None
    """Why the model could not be given the value, if it could not."""
