"""Finding the transaction that a call joins when it is given no `conn=`."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from stepwell.runtime.connections.caller import OnThread, SyncConn
from stepwell.runtime.connections.framework.source import DatabaseSource

Lookup = Callable[[], SyncConn | None]
"""One of the source's methods, which is called on the thread that has the transaction."""


async def find(source: DatabaseSource, lookup: Lookup) -> Any:
    if (thread := source.transaction_thread()) is None:
        return lookup()
    answer = _ask(lookup, thread)
    return answer and await asyncio.wrap_future(answer)


def find_sync(source: DatabaseSource, lookup: Lookup) -> Any:
    if (thread := source.transaction_thread()) is None:
        return lookup()
    answer = _ask(lookup, thread)
    return answer and answer.result()


def _ask(lookup: Lookup, thread: Executor) -> Future[OnThread | None] | None:
    def look() -> OnThread | None:
        conn = lookup()
        return None if conn is None else OnThread(conn, thread)

    try:
        return thread.submit(look)
    except RuntimeError:  # The executor has shut down: this task has outlived its caller.
        return None
