"""What psycopg, psycopg2 and asyncpg each do in their own way."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from stepwell.queue.db import connection
from stepwell.runtime.concurrency import threads
from stepwell.runtime.transactions.orm import psycopg2_cancel

_SECONDS_TO_CANCEL = 2


def is_asyncpg(driver: Any) -> bool:
    return hasattr(driver, "get_server_pid")


def is_closed(driver: Any) -> bool:
    return bool(driver.is_closed() if is_asyncpg(driver) else driver.closed)


def backend_pid(driver: Any) -> int:
    return int(driver.get_server_pid() if is_asyncpg(driver) else driver.info.backend_pid)


def innermost(error: BaseException) -> BaseException:
    """Return the driver's own error. An ORM's wrapper may quote the statement's values."""
    while error.__cause__ is not None and type(error).__module__.startswith(
        ("sqlalchemy", "django")
    ):
        error = error.__cause__
    return error


def as_psycopg(error: BaseException) -> psycopg.Error:
    """Return the error that psycopg would have raised, so that one set of rules assigns blame."""
    if isinstance(error, psycopg.Error):
        return error
    kind: type[psycopg.Error] = psycopg.OperationalError
    with suppress(KeyError):
        kind = psycopg.errors.lookup(connection.sqlstate_of(error) or "")
    return kind(str(error).strip().partition("\n")[0].removeprefix("FATAL:  "))


async def interrupt(held: Callable[[], Any]) -> None:
    """Cancel a connection's statement, and break the connection, for as long as it is `held`.

    A backend notices that its client has gone only once its statement has ended. It ignores a
    request that overtakes the statement, so the request is repeated.
    """
    if is_asyncpg(driver := held()):
        with suppress(Exception):  # A close cancels the statement, and aborts if it fails.
            await driver.close(timeout=_SECONDS_TO_CANCEL)
        return
    try:
        with suppress(Exception):
            for pause in (0.01, 0.05, 0.25, 1):
                if held() is None or driver.info.transaction_status != TransactionStatus.ACTIVE:
                    break
                await _cancel(driver)
                await asyncio.sleep(pause)
    finally:
        if held() is not None and not driver.closed:
            connection.abort(driver)


async def _cancel(driver: Any) -> None:
    """Raise `TimeoutError` if the server does not answer the request."""
    async with asyncio.timeout(_SECONDS_TO_CANCEL):
        if isinstance(driver, psycopg.AsyncConnection):
            await driver.cancel_safe()
        elif isinstance(driver, psycopg.Connection):
            cancel = partial(driver.cancel_safe, timeout=_SECONDS_TO_CANCEL)
            await asyncio.shield(threads.start(cancel))
        else:
            await asyncio.shield(threads.start(psycopg2_cancel.request(driver)))
