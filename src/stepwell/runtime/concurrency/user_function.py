"""Calling a user's function, async or plain, from the event loop."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from stepwell.runtime.concurrency.threads import in_thread


class UserFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # An async function counts as async behind a plain decorator, which returns its coroutine.
        self._is_async = any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function))))

    def call(self, /, *args: Any, **kwargs: Any) -> Awaitable[Any]:
        if self._is_async:
            started: Awaitable[Any] = self._function(*args, **kwargs)
            return started
        return _in_thread(partial(self._function, *args, **kwargs))


async def _in_thread(call: Callable[[], Any]) -> Any:
    value = await in_thread(call)
    return await value if inspect.iscoroutine(value) else value
