"""Connections that are shared, and connections that one service keeps to itself."""

import asyncio
import threading
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import psycopg
from psycopg.errors import DeadlockDetected
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolClosed, PoolTimeout

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db import connection
from stepwell.queue.db.connection import DEADLINE, Connection
from stepwell.queue.db.connector import CONNECT_OPTIONS, Connector
from stepwell.queue.db.session import BlockingSession, Session
from stepwell.queue.db.statement import Schema, Statement
from stepwell.runtime.concurrency.threads import in_thread

T = TypeVar("T")
SyncConnection = psycopg.Connection[Any]

_DEADLOCK_RETRIES = 5

# Callers do their own retrying. The pool's backoff would outlast an outage by minutes.
POOL_OPTIONS: dict[str, Any] = {
    "kwargs": CONNECT_OPTIONS,
    "min_size": 0,
    "max_idle": 60,
    "reconnect_timeout": 0,
    "num_workers": 1,
    "open": False,
    "name": "stepwell",
}


class Runner(Protocol):
    async def run(self, statement: Statement[T], deadline: float | None = None) -> T: ...


class Pool:
    def __init__(
        self,
        connector: Connector,
        schema: Schema,
        size: int,
        deadline: float = DEADLINE,
        purpose: str = "statements",
    ):
        self._connector = connector
        self._schema = schema
        self._deadline = deadline
        self._pool: AsyncConnectionPool[Any] = AsyncConnectionPool(
            connector.conninfo,
            connection_class=Session,
            max_size=size,
            configure=connection.configure,
            **POOL_OPTIONS,
        )
        self._opened = False
        self._free = asyncio.Semaphore(size)
        self._lent: set[Connection] = set()

    async def run(self, statement: Statement[T], deadline: float | None = None) -> T:
        """Run a statement in its own transaction, and retry it if it is a deadlock's victim."""
        conn = await self.borrow()
        seconds = deadline or self._deadline
        try:
            for _ in range(_DEADLOCK_RETRIES):
                with suppress(DeadlockDetected):
                    return await connection.execute(conn, self._schema, statement, seconds)
            return await connection.execute(conn, self._schema, statement, seconds)
        finally:
            await self.give_back(conn)

    async def borrow(self) -> Connection:
        """Borrow a connection, waiting while all are in use. Raises if it cannot connect."""
        await self._free.acquire()
        try:
            conn = await self._working_connection()
        except BaseException:
            self._free.release()
            raise
        self._lent.add(conn)
        return conn

    async def give_back(self, conn: Connection) -> None:
        self._lent.discard(conn)
        try:
            await self._pool.putconn(conn)
        finally:
            self._free.release()

    async def close(self) -> None:
        self._opened = True
        for conn in self._lent:
            connection.abort(conn)
        await self._pool.close(timeout=1)

    async def _working_connection(self) -> Connection:
        if not self._opened:
            self._opened = True
            await self._pool.open()
        for _ in range(3 + self._pool.max_size):
            try:
                conn: Connection = await self._pool.getconn(timeout=1)
            except PoolClosed:
                raise DatabaseUnavailable("the connection pool has been closed") from None
            except PoolTimeout:
                # The pool hides the cause of a timeout, so connect directly to raise it. If that
                # succeeds, the pool was only slow.
                await (await connection.connect(self._connector)).close()
                continue
            if not connection.has_input(conn):
                return conn
            await conn.close()
            await self._pool.putconn(conn)
        raise DatabaseUnavailable("PostgreSQL keeps closing new connections")


class BlockingPool:
    """A pool like `Pool` that lends blocking connections to threads."""

    def __init__(self, connector: Connector, size: int) -> None:
        self._pool: ConnectionPool[Any] = ConnectionPool(
            connector.conninfo,
            connection_class=BlockingSession,
            max_size=size,
            configure=connection.configure_sync,
            **POOL_OPTIONS,
        )
        self._free = threading.Semaphore(size)

    def borrow(self) -> SyncConnection | None:
        """Borrow a connection, or return None if all stay in use for a second.

        A thread cannot be cancelled, so the caller must check whether to keep waiting.
        """
        if not self._free.acquire(timeout=1):
            return None
        conn: SyncConnection
        try:
            self._pool.open()
            while connection.has_input(conn := self._pool.getconn(timeout=1)):
                conn.close()
                self._pool.putconn(conn)
        except BaseException:
            self._free.release()
            raise
        return conn

    def give_back(self, conn: SyncConnection) -> None:
        try:
            self._pool.putconn(conn)
        finally:
            self._free.release()

    async def close(self) -> None:
        if not self._pool.closed:
            await in_thread(lambda: self._pool.close(timeout=1))


class DedicatedConnection:
    """One connection that is reopened after it breaks. Only one task may use it at a time."""

    def __init__(self, connector: Connector, schema: Schema, deadline: float) -> None:
        self.connector = connector
        self._schema = schema
        self._deadline = deadline
        self._conn: Connection | None = None

    async def run(self, statement: Statement[T], deadline: float | None = None) -> T:
        return await connection.execute(
            await self.connection(), self._schema, statement, deadline or self._deadline
        )

    async def connection(self) -> Connection:
        if self._conn is None or self._conn.closed:
            self._conn = await connection.connect(self.connector)
        return self._conn

    async def close(self) -> None:
        if self._conn is not None:
            await self._conn.close()

    def abort(self) -> None:
        if self._conn is not None:
            connection.abort(self._conn)
