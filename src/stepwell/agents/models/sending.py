"""A check that runs just before each HTTP request is sent, even inside a wrapped model."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Check = Callable[[], Awaitable[None]]

current_check: ContextVar[Check | None] = ContextVar("stepwell_before_sending", default=None)


@contextmanager
def before_sending(check: Check) -> Iterator[None]:
    """Runs `check` before each request in the block, once the connection is ready.

    If `check` raises ModelError, the request is not sent.
    """
    token = current_check.set(check)
    try:
        yield
    finally:
        current_check.reset(token)
