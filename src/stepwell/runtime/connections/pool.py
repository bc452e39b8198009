"""Connections that are shared, and connections that one service keeps to itself."""

import asyncio
import contextvars
import threading
import time
import weakref
from collections import OrderedDict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Protocol, TypeVar

import psycopg
from psycopg.errors import DeadlockDetected
from psycopg.pq import TransactionStatus

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db import connection, waiting
from stepwell.queue.db.connection import DEADLINE
from stepwell.queue.db.connector import Connector
from stepwell.queue.db.session import Session
from stepwell.queue.db.statement import Schema, Statement
from stepwell.runtime.connections.large_statements import LargeStatements

T = TypeVar("T")

_DEADLOCK_RETRIES = 5
_LONGEST_IDLE = 60
# After a failover, a new connection may lead to the primary where this one reads stale rows.
_LONGEST_READ_ONLY = 5


class Execute(Protocol):
    async def __call__(
        self, conn: Session, schema: Schema, statement: Statement[T], seconds: float
    ) -> T: ...


class Runner(Protocol):
    async def run(self, statement: Statement[T], deadline: float | None = None) -> T: ...


class _Loan:
    """One caller's place in a pool, from the start of its wait until it is done."""

    def __init__(self) -> None:
        self.loop = None if waiting.blocking_call() else asyncio.get_running_loop()
        self.bell = waiting.Bell()
        self.conn: Session | None = None
        self.keep = True

    @property
    def stopped(self) -> bool:
        return self.loop is not None and not self.loop.is_running()

    @property
    def abandoned(self) -> bool:
        return self.loop is not None and self.loop.is_closed()


class Pool:
    """At most `size` connections, lent in order of arrival to callers on any thread or event loop.

    It has no thread or task, which psycopg's pools have: each caller does its own connecting.
    """

    def __init__(
        self,
        connector: Connector,
        schema: Schema,
        size: int,
        deadline: float = DEADLINE,
        purpose: str = "stepwell's own statements",
    ) -> None:
        self._connector = connector
        self._schema = schema
        self._size = size
        self._deadline = deadline
        self._purpose = purpose
        # Nothing waits while it holds this lock, so it suits greenlets too. It is reentrant for the
        # sake of signal handlers and the garbage collector.
        self._lock = threading.RLock()
        self._idle: deque[tuple[Session, float]] = deque()
        self._lent: set[_Loan] = set()
        self._queue: OrderedDict[_Loan, None] = OrderedDict()
        self._served_at = self._trim_at = 0.0
        self._closed = False
        self._large = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, LargeStatements]()

    async def run(
        self, statement: Statement[T], deadline: float | None = None, execute: Execute | None = None
    ) -> T:
        """Run a statement in its own transaction."""
        seconds = deadline or self._deadline
        if not statement.size or waiting.blocking_call():
            return await self._run(statement, seconds, execute)
        loop, since = asyncio.get_running_loop(), time.monotonic()
        if loop not in self._large:
            self._large[loop] = LargeStatements(self._size)
        async with self._large[loop].admit(statement.size):
            if self._patience(since) <= 0:
                raise self._exhausted()
            return await self._run(statement, seconds, execute)

    @asynccontextmanager
    async def lend(self) -> AsyncIterator[Session]:
        """Lend a connection for the block. Raises `DatabaseUnavailable` if there is none."""
        loan = _Loan()
        try:
            if not self._admit(loan):
                await self._wait_for_turn(loan)
            if self._closed:
                raise DatabaseUnavailable("the connection pool has been closed")
            loan.conn = self._take_idle() or await connection.connect(self._connector)
            yield loan.conn
        except BaseException as error:
            # A cancel request may still be on its way, and would reach the next caller's statement.
            loan.keep &= isinstance(error, Exception)
            if isinstance(error, DatabaseUnavailable) and loan.conn is not None:
                self.empty()  # Or each connection to a vanished server would cost a deadline.
            raise
        finally:
            self._end(loan)

    def empty(self) -> None:
        """Close the idle connections now, and the others when they come back."""
        with self._lock:
            for loan in self._lent:
                loan.keep = False
            self._reclaim()
            while self._idle:
                self._idle.pop()[0].discard()

    async def close(self) -> None:
        """Refuse all callers from now on. Those in mid-statement must be on this event loop."""
        self._closed = True
        self.empty()
        for loan in list(self._lent):
            if loan.conn is not None:
                connection.interrupt(loan.conn)

    async def _run(self, statement: Statement[T], seconds: float, execute: Execute | None) -> T:
        """Run a statement, and repeat it if that may help at once.

        It is tried again if it is a deadlock's victim, or if it meets a read-only session that is
        older than this call, since a new session may be able to write.
        """
        began, deadlocks, execute = time.monotonic(), 0, execute or connection.execute
        while True:
            async with self.lend() as conn:
                try:
                    return await execute(conn, self._schema, statement, seconds)
                except DeadlockDetected:
                    if (deadlocks := deadlocks + 1) > _DEADLOCK_RETRIES:
                        raise
                except psycopg.Error as error:
                    if not connection.is_read_only(error) or conn.began_at > began:
                        raise

    def _admit(self, loan: _Loan) -> bool:
        with self._lock:
            if len(self._lent) >= self._size:
                self._reclaim()
            if (self._has_room() and not self._queue) or (
                loan.loop is None and self._blocks_a_borrower()
            ):
                self._lent.add(loan)
                return True
            self._queue[loan] = None
            return False

    def _has_room(self) -> bool:
        """A stopped event loop may never give its loans back, so one caller can always go on."""
        return len(self._lent) < self._size or all(loan.stopped for loan in self._lent)

    def _blocks_a_borrower(self) -> bool:
        """Whether waiting on this thread would stop an event loop whose calls come first.

        Such a caller would wait for itself, so it gets one connection beyond the pool's size.
        """
        with suppress(RuntimeError):  # No loop is running.
            loop = asyncio.get_running_loop()
            return any(other.loop is loop for other in (*self._lent, *self._queue))
        return False

    async def _wait_for_turn(self, loan: _Loan) -> None:
        since, overdue = time.monotonic(), False
        while loan not in self._lent:
            left = self._patience(since)
            if left <= 0 and overdue:
                raise self._exhausted()
            # After a blocked event loop, the borrowers need a moment to read their answers.
            overdue = left <= 0
            await loan.bell.wait(max(left, 0.25))
            if loan not in self._lent:
                with self._lock:
                    self._reclaim()

    def _patience(self, since: float) -> float:
        """The seconds that are left of a wait. A long queue is no failure while it gets answers."""
        return max(since, self._served_at) + self._deadline - time.monotonic()

    def _exhausted(self) -> DatabaseUnavailable:
        return DatabaseUnavailable(
            f"no connection came free in {self._deadline:g} s, because PostgreSQL is slow or "
            f"blocked: all {self._size} are in use in the pool for {self._purpose}"
        )

    def _take_idle(self) -> Session | None:
        while True:
            with self._lock:
                self._trim()
                if not self._idle:
                    return None
                conn, _ = self._idle.pop()
            stale = conn.read_only and time.monotonic() - conn.began_at > _LONGEST_READ_ONLY
            usable = False
            try:
                usable = not (stale or conn.inherited or connection.has_input(conn))
            finally:
                if not usable:
                    conn.discard()
            if usable:
                return conn

    def _end(self, loan: _Loan) -> None:
        with self._lock:
            self._queue.pop(loan, None)
            if loan not in self._lent:
                return
            self._lent.remove(loan)
            if (conn := loan.conn) is not None:
                self._put_back(conn, loan)
            self._pass_on()

    def _pass_on(self) -> None:
        while self._queue and self._has_room():
            following, _ = self._queue.popitem(last=False)
            if not following.abandoned:
                self._lent.add(following)
                following.bell.ring()

    def _put_back(self, conn: Session, loan: _Loan) -> None:
        healthy = conn.pgconn.transaction_status == TransactionStatus.IDLE
        if healthy:
            self._served_at = time.monotonic()
        others = len(self._idle) + sum(other.conn is not None for other in self._lent)
        if not healthy or not loan.keep or others >= self._size:
            conn.discard()
            return
        self._idle.append((conn, self._served_at))
        if loan.loop is not None and self._served_at > self._trim_at:
            self._trim_later(loan.loop)

    def _reclaim(self) -> None:
        """Take back what was lent to event loops that were closed with their tasks unfinished."""
        for loan in [loan for loan in self._lent if loan.abandoned]:
            loan.keep = False
            self._end(loan)
        self._pass_on()

    def _trim(self) -> None:
        while self._idle and time.monotonic() - self._idle[0][1] > _LONGEST_IDLE:
            self._idle.popleft()[0].discard()

    def _trim_later(self, loop: asyncio.AbstractEventLoop) -> None:
        def trim() -> None:
            with self._lock:
                self._trim()
                self._trim_at = 0
                if self._idle:
                    self._trim_later(loop)

        # If this loop ends before then, another takes the trimming over.
        self._trim_at = time.monotonic() + _LONGEST_IDLE
        loop.call_later(_LONGEST_IDLE / 2, trim, context=contextvars.Context())


class DedicatedConnection:
    """One connection that is reopened after it breaks. Only one task may use it at a time."""

    def __init__(self, connector: Connector, schema: Schema, deadline: float) -> None:
        self.connector = connector
        self._schema = schema
        self._deadline = deadline
        self._conn: Session | None = None

    async def run(self, statement: Statement[T], deadline: float | None = None) -> T:
        return await connection.execute(
            await self.connection(), self._schema, statement, deadline or self._deadline
        )

    async def connection(self) -> Session:
        if self._conn is None or self._conn.closed:
            self._conn = await connection.connect(self.connector)
        return self._conn

    async def close(self) -> None:
        self.discard()

    def discard(self) -> None:
        if self._conn is not None:
            self._conn.discard()

    def abort(self) -> None:
        if self._conn is not None:
            connection.interrupt(self._conn)
