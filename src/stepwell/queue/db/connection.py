"""Running statements on a connection, under a deadline that also ends them on the server."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Self, TypeVar

import psycopg
from psycopg.errors import FeatureNotSupported, QueryCanceled, ReadOnlySqlTransaction
from psycopg.pq import TransactionStatus
from psycopg.waiting import Wait

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db import waiting
from stepwell.queue.db.connector import Connector, summary
from stepwell.queue.db.session import Session
from stepwell.queue.db.statement import Routine, Schema, Statement, drive, nothing

T = TypeVar("T")
Connection = psycopg.AsyncConnection[Any]
AnyConnection = Connection | psycopg.Connection[Any]

DEADLINE = 30.0
_SECONDS_TO_SET_UP = 5
_SECONDS_TO_CANCEL = 2

_SESSION_AGE = """
select extract(epoch from clock_timestamp() - backend_start)::float8
from pg_stat_get_activity(pg_backend_pid())
"""

_cancel_requests: set[asyncio.Task[None]] = set()


async def connect(connector: Connector) -> Session:
    conn = await connector.connect(Session)
    try:
        with Deadline(conn, _SECONDS_TO_SET_UP):
            await conn.set_up()
    except BaseException:
        conn.discard()
        raise
    return conn


async def execute(conn: Session, schema: Schema, statement: Statement[T], seconds: float) -> T:
    """Execute a statement in a transaction of its own.

    A session that refuses to write is closed, since it stays read-only after its database is not.
    """
    with Deadline(conn, seconds) as deadline:
        try:
            if not conn.needs_begin:
                return await execute_on(conn, schema, statement)
            async with transaction(conn):
                return await execute_on(conn, schema, statement)
        except psycopg.Error as error:
            cut_short = isinstance(error, QueryCanceled) and "statement_timeout" in conn.timeouts
            if is_read_only(error) and not conn.pooled:
                conn.discard()
            if deadline.passed or conn.closed or not (cut_short or is_read_only(error)):
                raise
        # Behind a pooler, only a transaction can lift a timeout. And a pooler drops a server
        # session only if its client leaves in mid-transaction.
        async with transaction(conn, close_if_read_only=True):
            [(age,)] = await (await conn.execute(_SESSION_AGE)).fetchall()
            conn.began_at = time.monotonic() - (age or 0)
            return await execute_on(conn, schema, statement)


async def execute_utility(
    conn: Session, schema: Schema, statement: Statement[None], seconds: float
) -> None:
    """Execute a long statement that cannot run in a transaction, such as VACUUM, and disconnect."""
    try:
        with Deadline(conn, seconds):
            if conn.timeouts:
                await conn.execute_without_timeouts(schema.render(statement) % ())
            else:
                await execute_on(conn, schema, statement)
    finally:
        conn.discard()


@asynccontextmanager
async def transaction(conn: Session, *, close_if_read_only: bool = False) -> AsyncIterator[None]:
    """A transaction with stepwell's settings, also behind a pooler."""
    try:
        await conn.begin()
        yield
    except BaseException as error:
        if not isinstance(error, Exception) or (close_if_read_only and is_read_only(error)):
            conn.discard()
        elif not conn.closed and not conn.inherited:
            with suppress(psycopg.Error):
                await conn.execute("rollback")
        raise
    await conn.execute("commit")


async def execute_on(conn: Connection, schema: Schema, statement: Statement[T]) -> T:
    # Make the cursor here, so that the factories that the connection's owner has set do not apply.
    cursor = psycopg.AsyncCursor(conn, row_factory=psycopg.rows.tuple_row)
    await cursor.execute(schema.render(statement).encode(), statement.params, prepare=False)
    return statement.read(await cursor.fetchall() if _has_rows(cursor, statement) else [])


async def run_routine(conn: Connection, schema: Schema, routine: Routine[T]) -> T:
    return await drive(routine, partial(execute_on, conn, schema))


def execute_on_sync(conn: psycopg.Connection[Any], schema: Schema, statement: Statement[T]) -> T:
    cursor = psycopg.Cursor(conn, row_factory=psycopg.rows.tuple_row)
    cursor.execute(schema.render(statement).encode(), statement.params, prepare=False)
    return statement.read(cursor.fetchall() if _has_rows(cursor, statement) else [])


def _has_rows(
    cursor: psycopg.Cursor[Any] | psycopg.AsyncCursor[Any], statement: Statement[Any]
) -> bool:
    # In pipeline mode no result arrives before the fetch, so the cursor cannot say if it has rows.
    piped = cursor.connection.pgconn.pipeline_status
    return statement.read is not nothing if piped else cursor.rownumber is not None


class Deadline:
    """Ends the connection's statement when time is up, and raises `DatabaseUnavailable`."""

    def __init__(self, conn: AnyConnection, seconds: float) -> None:
        self._conn = conn
        self._seconds = seconds
        self.passed = False

    def __enter__(self) -> Self:
        self._call = waiting.blocking_call()
        if self._call is None:
            self._timer = asyncio.get_running_loop().call_later(self._seconds, self._expire)
        else:
            self._callers_limit = self._call.until
            self._call.until = min(self._callers_limit, time.monotonic() + self._seconds)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._call is None:
            self._timer.cancel()
        else:
            limit, self._call.until = self._call.until, self._callers_limit
            is_ours = limit < self._callers_limit and limit <= time.monotonic()
            self.passed = is_ours and isinstance(error, TimeoutError)
        if self.passed:
            # The cancel request must not reach a later statement.
            if isinstance(self._conn, Session):
                self._conn.discard()
            else:
                abort(self._conn)
            # Success is in doubt too: a cancel ends a commit's wait for its standby without error.
            if isinstance(error, psycopg.Error | TimeoutError | None):
                raise DatabaseUnavailable(
                    f"PostgreSQL gave no answer in {self._seconds:g} s: it is unreachable or "
                    "overloaded, or the statement was waiting for another transaction's lock"
                ) from None
        elif isinstance(error, psycopg.Error) and self._conn.closed and not is_read_only(error):
            raise DatabaseUnavailable(
                f"lost the connection to PostgreSQL: {summary(error)}"
            ) from None

    def _expire(self) -> None:
        # After the event loop was blocked, the answer may be waiting to be read.
        if has_input(self._conn):
            self._timer = asyncio.get_running_loop().call_later(1, self._expire)
        else:
            self.passed = True
            interrupt(self._conn)


def interrupt(conn: AnyConnection) -> None:
    """Break a connection that is in use, after asking the server to cancel its statement.

    Without the request, a statement that waits for a lock would keep its server session. The wait
    for the request is short, since the server may be gone.
    """
    if conn.pgconn.transaction_status != TransactionStatus.ACTIVE:
        abort(conn)
        return
    loop = asyncio.get_running_loop()
    request = loop.create_task(_cancel(conn))
    _cancel_requests.add(request)
    request.add_done_callback(_cancel_requests.discard)
    seconds = conn.seconds_to_cancel if isinstance(conn, Session) else _SECONDS_TO_CANCEL
    loop.call_later(seconds, abort, conn)


async def _cancel(conn: AnyConnection) -> None:
    with suppress(psycopg.Error):
        if isinstance(conn, psycopg.AsyncConnection):
            await conn.cancel_safe(timeout=_SECONDS_TO_CANCEL)
        else:
            await asyncio.to_thread(conn.cancel_safe, timeout=_SECONDS_TO_CANCEL)


def abort(conn: psycopg.BaseConnection[Any]) -> None:
    """Break a connection that a task or thread may be using, which then gets an error."""
    with suppress(OSError, psycopg.Error), socket.socket(fileno=socket.dup(conn.fileno())) as copy:
        copy.shutdown(socket.SHUT_RDWR)


def has_input(conn: psycopg.BaseConnection[Any]) -> bool:
    """Whether the connection is closed or has unread input. The check costs no round trip.

    On an idle connection, input means that the server is closing the connection.
    """
    return conn.closed or bool(waiting.poll(conn.fileno(), Wait.R, 0))


def sqlstate_of(error: BaseException) -> str | None:
    """Return the server's code for an error of psycopg, psycopg2 or asyncpg."""
    code = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
    return code if isinstance(code, str) else None


def is_read_only(error: BaseException) -> bool:
    """Whether a statement failed because its session is read-only, as on a standby."""
    if isinstance(error, FeatureNotSupported):
        # A standby refuses to read an unlogged table. Match the source function, because the
        # error's message may be translated.
        return error.diag.source_function == "get_relation_info"
    return isinstance(error, ReadOnlySqlTransaction)


def is_transient(error: BaseException) -> bool:
    """Whether the same statement may well succeed later."""
    # The SQLSTATE classes for connection errors, rollbacks, lack of resources and operator
    # intervention, and then the code for a lock timeout.
    passing = ("08", "40", "53", "57", "55P03")
    code = getattr(error, "sqlstate", None) or ""
    return isinstance(error, DatabaseUnavailable) or code.startswith(passing) or is_read_only(error)
