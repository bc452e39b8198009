"""Finding the transaction that a call joins when it is given no `conn=`."""

import asyncio
from concurrent.futures import Executor, Future
from typing import Any

from stepwell.runtime.connections.caller import OnThread, SyncConn
from stepwell.runtime.connections.source import DatabaseSource


async def find(source: DatabaseSource) -> Any:
    if (thread := source.transaction_thread()) is None:
        return source.transaction()
    answer = _ask(source, thread)
    return answer and await asyncio.wrap_future(answer)


def find_sync(source: DatabaseSource) -> Any:
    if (thread := source.transaction_thread()) is None:
        return source.transaction()
    answer = _ask(source, thread)
    return answer and answer.result()


def _ask(source: DatabaseSource, thread: Executor) -> Future[OnThread | None] | None:
    def look() -> OnThread | None:
        conn: SyncConn | None = source.transaction()
        return None if conn is None else OnThread(conn, thread)

    try:
        return thread.submit(look)
    except RuntimeError:  # The executor has shut down: this task has outlived its caller.
        return None
