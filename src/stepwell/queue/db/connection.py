"""Stepwell's own connections: opened with a clear error, and used under a deadline."""

import asyncio
import select
import socket
import threading
from contextlib import suppress
from typing import Any, TypeVar, cast

import psycopg

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db.connector import Connector, summary
from stepwell.queue.db.session import BlockingSession, Session
from stepwell.queue.db.statement import Routine, Schema, Statement, nothing

T = TypeVar("T")
Connection = psycopg.AsyncConnection[Any]

DEADLINE = 30.0
_SECONDS_TO_SET_UP = 5


async def connect(connector: Connector) -> Session:
    conn = await connector.connect(Session)
    try:
        await configure(conn)
    except BaseException:
        await conn.close()
        raise
    return conn


async def configure(conn: Session) -> None:
    with Deadline(conn, _SECONDS_TO_SET_UP):
        await conn.set_up()


def configure_sync(conn: BlockingSession) -> None:
    deadline = threading.Timer(_SECONDS_TO_SET_UP, abort, [conn])
    deadline.daemon = True
    deadline.start()
    try:
        conn.set_up()
    finally:
        deadline.cancel()


async def execute(conn: Connection, schema: Schema, statement: Statement[T], seconds: float) -> T:
    with Deadline(conn, seconds):
        if conn.isolation_level is None:
            return await execute_on(conn, schema, statement)
        async with conn.transaction():  # Behind a pooler, only BEGIN can set the isolation level.
            return await execute_on(conn, schema, statement)


async def execute_utility(
    conn: Session, schema: Schema, statement: Statement[None], seconds: float
) -> None:
    """Execute a long statement that cannot run in a transaction, such as VACUUM."""
    with Deadline(conn, seconds + DEADLINE):
        try:
            async with asyncio.timeout(seconds):
                await execute_on(conn, schema, statement)
        except TimeoutError:
            raise DatabaseUnavailable("it took too long") from None


async def execute_on(conn: Connection, schema: Schema, statement: Statement[T]) -> T:
    # Make the cursor here, so that the factories that the connection's owner has set do not apply.
    cursor = psycopg.AsyncCursor(conn, row_factory=psycopg.rows.tuple_row)
    await cursor.execute(schema.render(statement).encode(), statement.params, prepare=False)
    return statement.read(await cursor.fetchall() if _has_rows(cursor, statement) else [])


async def run_routine(conn: Connection, schema: Schema, routine: Routine[T]) -> T:
    answer = None
    try:
        while True:
            answer = await execute_on(conn, schema, routine.send(answer))
    except StopIteration as end:
        return cast("T", end.value)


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
    """Aborts the connection when time is up.

    Cancelling the query instead would wait for a server that may be gone.
    """

    def __init__(self, conn: psycopg.BaseConnection[Any], seconds: float) -> None:
        self._conn = conn
        self._seconds = seconds
        self._passed = False

    def __enter__(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._seconds, self._expire)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._timer.cancel()
        if isinstance(error, psycopg.Error) and self._conn.closed:
            cause = f"no answer in {self._seconds:g} s" if self._passed else summary(error)
            raise DatabaseUnavailable(f"lost the connection to PostgreSQL: {cause}") from None

    def _expire(self) -> None:
        # After the event loop was blocked, the answer may be waiting to be read.
        if has_input(self._conn):
            self._timer = asyncio.get_running_loop().call_later(1, self._expire)
        else:
            self._passed = True
            abort(self._conn)


def abort(conn: psycopg.BaseConnection[Any]) -> None:
    """Break a connection that a task or thread may be using, which then gets an error."""
    with suppress(OSError, psycopg.Error), socket.socket(fileno=socket.dup(conn.fileno())) as copy:
        copy.shutdown(socket.SHUT_RDWR)


def has_input(conn: psycopg.BaseConnection[Any]) -> bool:
    """Whether the connection is closed or has unread input. The check costs no round trip.

    On an idle connection, input means that the server is closing the connection.
    """
    if conn.closed:
        return True
    poller = select.poll()
    poller.register(conn.fileno(), select.POLLIN)
    return bool(poller.poll(0))


def is_transient(error: BaseException) -> bool:
    """Whether the same statement may well succeed later."""
    # The SQLSTATE classes for connection errors, rollbacks, lack of resources and operator
    # intervention, and then the codes for a lock timeout and for a write on a standby.
    passing = ("08", "40", "53", "57", "55P03", "25006")
    code = getattr(error, "sqlstate", None) or ""
    if isinstance(error, psycopg.errors.FeatureNotSupported):
        # A standby refuses to read an unlogged table. Match the source function, because the
        # error's message may be translated.
        return error.diag.source_function == "get_relation_info"
    return isinstance(error, DatabaseUnavailable) or code.startswith(passing)
