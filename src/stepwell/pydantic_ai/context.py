"""The `Context` of the job that Pydantic AI's code is running in."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from stepwell.agents import Context
from stepwell.errors import ConfigError

_CURRENT: ContextVar[Context[Any]] = ContextVar("stepwell_context")


def current_context() -> Context[Any]:
    """Return the `Context` of the job that is running this Pydantic AI tool, plain or async.

    Raises `ConfigError` anywhere else.
    """
    if (ctx := _CURRENT.get(None)) is None:
        raise ConfigError(
            "current_context() was called outside a step: it works only in Pydantic AI code that "
            "a stepwell agent is running, such as a tool"
        )
    return ctx


@contextmanager
def in_context(ctx: Context[Any]) -> Iterator[None]:
    """Have `current_context` return `ctx`, also in the tasks and threads that the block starts."""
    token = _CURRENT.set(ctx)
    try:
        yield
    finally:
        _CURRENT.reset(token)
