"""Refusing a call that waits for a lock of its own caller's transaction.

PostgreSQL cannot see this deadlock, since half of it is in the program. Only a slow statement is
looked into, so the others cost no round trip.
"""

import asyncio
import secrets
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from stepwell.errors import InvalidInput, NotFound
from stepwell.queue.db import connection, waiting
from stepwell.queue.db.session import SECONDS_UNTIL_SLOW, Session
from stepwell.queue.db.statement import Routine, Schema, Statement, nothing, scalar
from stepwell.runtime.connections import caller
from stepwell.runtime.connections.framework import joining
from stepwell.runtime.connections.framework.source import DatabaseSource
from stepwell.runtime.connections.pool import Execute

T = TypeVar("T")

ADVICE = "make the call after the commit, as with Django's transaction.on_commit"

_IN_FAILED_TRANSACTION = "25P02"
_WAITS_FOR_THIS_SESSION = """
with recursive chain (pid) as (
    select pid from pg_stat_activity where pid = %(pid)s or starts_with(query, %(mark)s)
    union
    select unnest(pg_blocking_pids(pid)) from chain
)
select pg_backend_pid() in (select pid from chain)
"""


def refusal() -> InvalidInput:
    return InvalidInput(
        "this call does not join your open transaction, and would wait forever for a lock that "
        f"the transaction holds: {ADVICE}"
    )


def execute_for(source: DatabaseSource) -> Execute | None:
    """Return a guarded `connection.execute` if the caller may have a transaction."""
    if source.transaction_thread() is None and source.held_transaction() is None:
        return None

    async def execute(conn: Session, schema: Schema, statement: Statement[T], seconds: float) -> T:
        pid, mark = None, None
        if conn.pooled:  # A pooler makes its process ids up.
            mark = f"/* {secrets.token_hex(8)} */"
            statement = replace(statement, sql=mark + statement.sql)
        else:
            pid = conn.info.backend_pid
        execution = connection.execute(conn, schema, statement, seconds)

        def check() -> None:
            held = joining.find_sync(source, source.held_transaction)
            if held is not None:
                with _unless_aborted():
                    caller.follow_sync(held, schema, _check(pid, mark), logged=False)

        async def check_async() -> None:
            if source.transaction_thread() is None:
                check()  # The transaction is this thread's, so no other may use it.
            elif (held := await joining.find(source, source.held_transaction)) is not None:
                with _unless_aborted():
                    await caller.follow(held, schema, _check(pid, mark), logged=False)

        if waiting.blocking_call() is None:
            return await _checking(execution, check_async)
        conn.while_slow = check
        try:
            return await execution
        finally:
            conn.while_slow = None

    return execute


async def _checking(
    execution: Coroutine[Any, Any, T], check: Callable[[], Coroutine[Any, Any, None]]
) -> T:
    """The check may wait for a busy thread, so the statement's answer does not wait for it."""

    async def keep_checking() -> None:
        while True:
            await asyncio.sleep(SECONDS_UNTIL_SLOW)
            await check()

    running, checking = asyncio.create_task(execution), asyncio.create_task(keep_checking())
    try:
        await asyncio.wait([running, checking], return_when=asyncio.FIRST_COMPLETED)
        if not running.done():
            checking.result()
        return running.result()
    finally:
        running.cancel()
        checking.cancel()
        await asyncio.gather(running, checking, return_exceptions=True)


def _check(pid: int | None, mark: str | None) -> Routine[None]:
    # A transaction would otherwise keep its first view of pg_stat_activity.
    yield Statement("select pg_stat_clear_snapshot()", {}, nothing)
    if (yield Statement(_WAITS_FOR_THIS_SESSION, {"pid": pid, "mark": mark}, scalar)):
        raise refusal()


@contextmanager
def _unless_aborted() -> Iterator[None]:
    """An aborted transaction answers no question, so the call is left to its deadline."""
    try:
        yield
    except Exception as error:
        if connection.sqlstate_of(error.__cause__ or error) != _IN_FAILED_TRANSACTION:
            raise


async def explained(source: DatabaseSource, error: NotFound) -> NotFound:
    """Add to the error that the caller's open transaction may be the cause, if it has one."""
    if source.test_transaction() is not None:
        held = source.test_savepoint()
    elif waiting.blocking_call():
        held = joining.find_sync(source, source.held_transaction)
    else:
        held = await joining.find(source, source.held_transaction)
    if held is None:
        return error
    return NotFound(f"{error} (this call cannot see what your open transaction wrote: {ADVICE})")
