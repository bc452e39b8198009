"""Deriving the `_sync` twin of an async method, with the same signature and docstring."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from stepwell.queue.db.waiting import block_on

S = TypeVar("S")
P = ParamSpec("P")
T = TypeVar("T")


def blocking(
    method: Callable[Concatenate[S, P], Coroutine[Any, Any, T]],
    via: Callable[[Any, Coroutine[Any, Any, Any]], Any] | None = None,
) -> Callable[Concatenate[S, P], T]:
    """Return the blocking form of `method`.

    `via` is the method that runs the coroutine; by default `block_on` does, so `method` must wait
    only for the database. Do not use this for a method that takes `conn=`, whose type differs.
    """

    @functools.wraps(method)
    def twin(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        __tracebackhide__ = True  # Hides this frame in pytest, so users see their own frames.
        call = method(self, *args, **kwargs)
        result: T = block_on(call) if via is None else via(self, call)
        return result

    twin.__name__ += "_sync"
    twin.__qualname__ += "_sync"
    return twin
