"""A job's own transaction, on connections that the node's services never need."""

import asyncio
import logging
import threading
import time
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from stepwell.errors import ClaimLost, DatabaseUnavailable, InvalidInput
from stepwell.queue.db import connection
from stepwell.queue.db.connection import Connection, Deadline
from stepwell.queue.db.connector import Connector
from stepwell.queue.db.statement import Schema
from stepwell.queue.lifecycle.finish import Finished, Outcome, finish
from stepwell.runtime.concurrency.threads import in_thread
from stepwell.runtime.connections.pool import BlockingPool, Pool, SyncConnection

logger = logging.getLogger("stepwell")

# The deadline is long because a job's commit waits for other transactions' locks, as its own writes
# would.
_COMMIT_DEADLINE = 60

# For row-level security, the worker may have taken a role with no rights on our tables.
_OWN_ROLE = 'set local "role" to default'
_SECONDS_BETWEEN_TRIES = 0.5


class TransactionPools:
    """One pool for async workers and one for plain workers. Each pool connects on first use."""

    def __init__(self, connector: Connector, schema: Schema, size: int, notify: bool) -> None:
        self.schema = schema
        self.notify = notify
        self.for_tasks = Pool(connector, schema, size)
        self.for_threads = BlockingPool(connector, size)
        self.closed = False

    async def close(self) -> None:
        self.closed = True
        await self.for_tasks.close()
        await self.for_threads.close()


class OwnTransaction:
    """A job's transaction. It is a psycopg transaction block, so the worker cannot `commit()`."""

    def __init__(self, pools: TransactionPools) -> None:
        self._pools = pools
        self._conn: Connection | SyncConnection | None = None
        self._stack = AsyncExitStack()
        self._sync_stack = ExitStack()
        self._beginning = asyncio.Lock()
        self._sync_beginning = threading.Lock()
        self._over = self._abandoned = self._warned = False
        self.broken = False
        """Whether the transaction failed because of the database, rather than the worker."""

    async def connection(self) -> Connection:
        async with self._beginning:
            while self._conn is None:
                self._require_wanted()
                try:
                    await self._begin()
                except DatabaseUnavailable as error:
                    self._report_wait(error)
                    await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
        if not isinstance(self._conn, psycopg.AsyncConnection):
            raise InvalidInput("this job has begun with transaction_sync(), and must keep to it")
        return self._conn

    def connection_sync(self) -> SyncConnection:
        with self._sync_beginning:
            while self._conn is None:
                self._require_wanted()
                try:
                    self._begin_sync()
                except psycopg.OperationalError as error:
                    self._report_wait(error)
                    time.sleep(_SECONDS_BETWEEN_TRIES)
        if not isinstance(self._conn, psycopg.Connection):
            raise InvalidInput("this job has begun with transaction(), and must keep to it")
        return self._conn

    async def end(self, outcome: Outcome | None) -> Finished | None:
        """Commit with `outcome` if the claim still holds. With no outcome, roll back."""
        self._over = True
        if (conn := self._conn) is None:
            return None
        if self._abandoned:
            # Close the connection, or the cancel request could reach its next user.
            connection.abort(conn)
        try:
            with Deadline(conn, _COMMIT_DEADLINE if outcome else 5):
                if isinstance(conn, psycopg.AsyncConnection):
                    return await self._end(conn, outcome)
                return await in_thread(lambda: self._end_sync(conn, outcome))
        finally:
            self._conn = None
            self.broken |= conn.broken

    def abandon(self) -> None:
        """Free the locks of a worker that goes on after its attempt has ended."""
        if self._over:
            return
        self._over = self._abandoned = True
        if isinstance(conn := self._conn, psycopg.Connection):
            threading.Thread(target=_cancel_and_abort, args=(conn,), daemon=True).start()
        elif conn is not None:
            connection.abort(conn)

    async def _begin(self) -> None:
        async with AsyncExitStack() as stack:
            conn = await self._pools.for_tasks.borrow()
            stack.push_async_callback(self._pools.for_tasks.give_back, conn)
            self._require_wanted()
            conn.row_factory = tuple_row
            with Deadline(conn, connection.DEADLINE):
                await stack.enter_async_context(conn.transaction())
            self._conn, self._stack = conn, stack.pop_all()

    def _begin_sync(self) -> None:
        pool = self._pools.for_threads
        if (conn := pool.borrow()) is None:
            return
        with ExitStack() as stack:
            stack.callback(pool.give_back, conn)
            self._require_wanted()
            conn.row_factory = tuple_row
            conn.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            stack.enter_context(conn.transaction())
            self._conn, self._sync_stack = conn, stack.pop_all()

    async def _end(self, conn: Connection, outcome: Outcome | None) -> Finished | None:
        finished = None
        async with self._stack:
            if outcome is not None:
                _require_intact(conn)
                await conn.execute(_OWN_ROLE)
                statement = finish([outcome], self._pools.notify, wait=True)
                finished = await connection.execute_on(conn, self._pools.schema, statement)
            _roll_back_unless_accepted(finished)
        return finished

    def _end_sync(self, conn: SyncConnection, outcome: Outcome | None) -> Finished | None:
        finished = None
        with self._sync_stack:
            if outcome is not None:
                _require_intact(conn)
                conn.execute(_OWN_ROLE)
                statement = finish([outcome], self._pools.notify, wait=True)
                finished = connection.execute_on_sync(conn, self._pools.schema, statement)
            _roll_back_unless_accepted(finished)
        return finished

    def _report_wait(self, error: Exception) -> None:
        if not self._warned:
            self._warned = True
            logger.warning("a job's transaction is waiting for the database: %s", error)

    def _require_wanted(self) -> None:
        if self._over or self._pools.closed:
            raise ClaimLost("the attempt ended while it waited for a connection")


def _cancel_and_abort(conn: SyncConnection) -> None:
    # A backend notices that its client has gone only once its statement has ended.
    with suppress(psycopg.Error):
        conn.cancel_safe(timeout=2)
    connection.abort(conn)


def _require_intact(conn: psycopg.BaseConnection[Any]) -> None:
    status = conn.info.transaction_status
    if status == TransactionStatus.INERROR:
        raise InvalidInput(
            "the job's transaction was aborted by an SQL error that the worker caught: "
            "put a statement that may fail inside conn.transaction(), a savepoint"
        )
    if status == TransactionStatus.IDLE:
        raise InvalidInput("the worker ended the job's transaction itself: leave that to stepwell")


def _roll_back_unless_accepted(finished: Finished | None) -> None:
    if finished is None or finished.overruled:
        raise psycopg.Rollback
