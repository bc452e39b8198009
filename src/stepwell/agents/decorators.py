"""The types of `@agent.tool` and `@agent.step`. Nothing here has any effect at run time.

A tool may take a `Context` first, which must then fit the agent's context type. Python cannot
say "any first parameter but a Context", so the overloads of `ToolDecorator` list what is allowed.
"""

from collections.abc import Awaitable, Callable
from typing import Any, ParamSpec, Protocol, overload

from typing_extensions import TypeVar

from stepwell.agents.conversations.records import RunInfo
from stepwell.agents.steps.context import Context
from stepwell.agents.steps.user_step import Step, StepFunction
from stepwell.queue.jobs.returns import Snooze

P = ParamSpec("P")
C = TypeVar("C", covariant=True)
T = TypeVar("T", covariant=True)
Done = TypeVar("Done", bound=Snooze | Awaitable[Snooze | None] | None)
First = TypeVar("First", contravariant=True)
Positional = TypeVar("Positional", contravariant=True, default=Any)


class _NotAContext(Protocol):
    """Every object has this method. `Context` alone hides it from type checkers."""

    def __sizeof__(self) -> int: ...


Argument = TypeVar("Argument", bound=_NotAContext | None)
NoArguments = TypeVar("NoArguments", bound=Callable[[], Any])


class Taking(Protocol[First, P, T]):
    """A function with the parameters `P`, the first of which accepts a `First`."""

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    def __call__(self, first: First, /, *args: Any, **kwargs: Any) -> Any: ...


MYPY = False  # mypy treats this name as true.
if MYPY:

    class KeywordsOnly(Protocol[Positional]):
        """With no positional parameter to infer it from, `Positional` is `Any`, which fits."""

        def __call__(self, *args: Positional, **kwargs: Any) -> Any: ...

else:

    class KeywordsOnly(Protocol[Positional]):
        """Other checkers would reject every function under mypy's form, so this one accepts any."""

        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


class ToolDecorator(Protocol[C]):
    """What `agent.tool(...)` returns, for an agent whose context is a `C`."""

    @overload
    def __call__(self, function: Taking[Context[C], P, T], /) -> Callable[P, T]: ...
    @overload
    def __call__(self, function: Taking[Argument, P, T], /) -> Callable[P, T]: ...
    @overload
    def __call__(self, function: NoArguments, /) -> NoArguments: ...
    @overload
    def __call__(self, function: KeywordsOnly[Positional], /) -> Callable[..., Any]: ...  # type: ignore[overload-cannot-match]


class StepDecorator(Protocol[C]):
    """What `agent.step(...)` returns, for an agent whose context is a `C`."""

    def __call__(self, function: StepFunction[C, P], /) -> Step[P]: ...


class EndStepDecorator(Protocol[C]):
    """What `agent.step(on="end")` returns, for an agent whose context is a `C`."""

    def __call__(
        self, function: Callable[[Context[C], RunInfo], Done], /
    ) -> Callable[[Context[Any], RunInfo], Done]: ...
