"""Calling a user's function, async or plain, from the event loop."""

import inspect
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from stepwell.runtime.concurrency import django_connections, forks
from stepwell.runtime.concurrency.threads import in_thread


def is_async(function: Any) -> bool:
    """Whether the code that a call enters is an `async def`.

    What a wrapper says of itself does not count, since it copies that from the function it wraps.
    """
    kind = type(function)
    if kind is FunctionType:
        return bool(function.__code__.co_flags & inspect.CO_COROUTINE)
    if issubclass(kind, MethodType | partial):
        return is_async(function.__func__ if kind is MethodType else function.func)
    call = inspect.getattr_static(kind, "__call__", None)
    return type(call) is FunctionType and is_async(call)


class UserFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._is_async = is_async(function)

    async def call(self, /, *args: Any, **kwargs: Any) -> Any:
        """A plain function runs in a thread. If it returns an awaitable, that is awaited here."""
        __tracebackhide__ = True
        depth = forks.depth
        try:
            if self._is_async:
                started = self._function(*args, **kwargs)
                if django_connections.in_use():
                    started = django_connections.around_async(started)
            else:
                started = _call_plain(partial(self._function, *args, **kwargs))
            value = await started
        except BaseException as error:
            if forks.depth != depth:
                forks.end_child(error)
            raise
        if forks.depth != depth:
            forks.end_child(None)
        return value


async def _call_plain(call: Callable[[], Any]) -> Any:
    context = copy_context()
    returned: list[Any] = []
    try:
        await in_thread(lambda: returned.append(context.run(django_connections.around, call)))
    except BaseException:
        if returned and inspect.iscoroutine(returned[0]):  # The wait was cancelled.
            returned[0].close()
        raise
    (value,) = returned
    return await _finish(value, context) if inspect.isawaitable(value) else value


async def _finish(started: Awaitable[Any], context: Context) -> Any:
    """Await what a plain decorator returned, with the context variables that the decorator set."""
    for variable, value in context.items():
        variable.set(value)
    if django_connections.in_use():
        started = django_connections.around_async(started)
    return await started
