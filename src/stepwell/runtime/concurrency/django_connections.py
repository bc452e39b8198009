"""Closing Django's worn connections around a user's function, as Django does around a request.

A thread outlives its job, and Django keeps a connection for each thread. Left alone, a connection
that the server has ended would fail every later job on that thread.
"""

import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from stepwell.runtime.concurrency import django_lending

T = TypeVar("T")

_async_calls: set[object] = set()


def in_use() -> bool:
    imported = hasattr(sys.modules.get("django.db"), "close_old_connections")
    return imported and sys.modules["django.conf"].settings.configured


def around(call: Callable[[], T]) -> T:
    """Make a plain call, on the thread that it runs on."""
    if not in_use():
        return call()
    _prepare()
    try:
        if not django_lending.lent:
            return call()
        with django_lending.undoing_aborts():
            return call()
    finally:
        close_worn()


async def around_async(call: Awaitable[T]) -> T:
    """Await a call. The ORM runs the queries of all async code on one thread, in order."""
    _prepare_shared_thread()
    _async_calls.add(mine := object())
    try:
        if not django_lending.lent:
            return await call
        with django_lending.undoing_aborts():
            return await call
    finally:
        _async_calls.remove(mine)
        if not _async_calls:
            _prepare_shared_thread()


def close_worn(*, by_age: bool = True) -> None:
    """Close this thread's connections if they are broken or too old, but not in a transaction."""
    # An open connection would keep the test database from being dropped.
    in_tests = hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", 0), "saved_data")
    for connection in sys.modules["django.db"].connections.all(initialized_only=True):
        if connection.in_atomic_block:
            continue
        if in_tests and by_age:
            connection.close()
            continue
        expiry = connection.close_at
        try:
            connection.close_at = expiry if by_age else None
            connection.close_if_unusable_or_obsolete()
        finally:
            connection.close_at = expiry


def _prepare(*, by_age: bool = True) -> None:
    django_lending.adopt()
    close_worn(by_age=by_age)


def _prepare_shared_thread() -> None:
    """Nothing waits for this, so a slow query of one job delays no job that has none."""
    asgiref = sys.modules["asgiref.sync"]
    thread = getattr(asgiref.AsyncToSync.executors, "current", None)
    if thread is None:
        thread = asgiref.SyncToAsync.single_thread_executor
        if not (thread._threads or django_lending.lent):  # No async code has used the ORM yet.
            return
    with suppress(RuntimeError):  # The executor has shut down.
        # Another call may be reading from a cursor, so age alone closes no connection under it.
        thread.submit(_prepare, by_age=not _async_calls)
