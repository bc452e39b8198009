"""Closing Django's worn connections around a user's function, as Django does around a request.

A thread outlives its job, and Django keeps a connection for each thread. Left alone, a connection
that the server has ended would fail every later job on that thread.
"""

import sys
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import TypeVar

T = TypeVar("T")


def in_use() -> bool:
    imported = hasattr(sys.modules.get("django.db"), "close_old_connections")
    return imported and sys.modules["django.conf"].settings.configured


def around(call: Callable[[], T]) -> T:
    """Make a plain call, on the thread that it runs on."""
    if not in_use():
        return call()
    _close_worn()
    try:
        return call()
    finally:
        _close_worn()


async def after_failure(call: Awaitable[T]) -> T:
    """Await a call. All async callers share one thread, so only a failure is worth the wait."""
    try:
        return await call
    except Exception:
        await import_module("asgiref.sync").sync_to_async(_close_worn)()
        raise


def _close_worn() -> None:
    for connection in sys.modules["django.db"].connections.all(initialized_only=True):
        if not connection.in_atomic_block:  # That of a test case, which must stay open.
            connection.close_if_unusable_or_obsolete()
