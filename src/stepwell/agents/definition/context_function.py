"""A user's function of a run's context, such as `instructions=` or a tool's `when=`."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeAlias, TypeVar, cast

from stepwell.agents.errors import ContextFunctionError, OverCap, StepMisuse
from stepwell.errors import ConfigError, StepwellError
from stepwell.runtime.concurrency.user_function import UserFunction

C = TypeVar("C")
T = TypeVar("T")

OfContext: TypeAlias = Callable[[C], T | Awaitable[T]]
"""A function, plain or async, that takes a context of the type `C` and gives a `T`."""

TIMEOUT = 600.0
"""As long as a step has by default. A turn has no timeout of its own that would end a call."""
_THREAD_GRACE = 0.1


class ContextFunction(Generic[T]):
    """`check` returns the function's value, or raises `ConfigError` if that is of a wrong type."""

    def __init__(self, function: Any, what: str, check: Callable[[Any], T]) -> None:
        self.function = function
        self._callable = taking_context(function, what)
        self._what = what
        self._check = check

    async def ask(self, read_context: Callable[[], Any]) -> T:
        """What the function raises may pass, so it is retried. A wrong value is not."""
        try:
            context = read_context()
        except Exception as error:  # pydantic passes on most exceptions of a validator.
            raise StepMisuse(f"{self._what} cannot be called: {error!r}") from error
        limit = asyncio.timeout(TIMEOUT)
        try:
            value = await call_within(limit, self._callable, context)
        except OverCap:  # It has called a model, and the run is to fail with that reason.
            raise
        except Exception as error:
            raise failure_of(self._what, error, limit) from error
        try:
            return self._check(value)
        except ConfigError as error:
            raise StepMisuse(str(error)) from None


def failure_of(what: str, error: Exception, limit: asyncio.Timeout) -> ContextFunctionError:
    """The error for a function of the user's that has raised, or has run past `limit`."""
    how = f"took more than {TIMEOUT:g} s" if limit.expired() else f"raised {error!r}"
    failure = ContextFunctionError(f"{what} {how}")
    failure.retryable = not isinstance(error, StepwellError) or error.retryable
    return failure


def taking_context(function: Any, what: str) -> UserFunction:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise ConfigError(f"{what} must take one argument, the context") from None
    except ValueError:  # A builtin, such as str, may have no signature.
        pass
    return UserFunction(function)


async def call_within(limit: asyncio.Timeout, function: UserFunction, context: object) -> Any:
    """Only a second cancellation gives up on a plain function's thread, so one follows `limit`."""
    async with asyncio.timeout_at(cast(float, limit.when()) + _THREAD_GRACE), limit:
        return await function.call(context)
