"""The connections for jobs' transactions. Their settings are those of the database and the role."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db import connection
from stepwell.queue.db.connection import Connection, Deadline
from stepwell.queue.db.connector import Connector
from stepwell.queue.db.statement import Schema
from stepwell.runtime.concurrency.tasks import wait_for_tasks

logger = logging.getLogger("stepwell")

SECONDS_TO_WAIT = 30.0
SECONDS_TO_WARN = 5.0
_IDLE_SECONDS = 60
_SECONDS_TO_BREAK = 2

# This is DISCARD ALL, except that the server keeps its plans, which a finish would otherwise make
# anew for each job. psycopg reads only ISO times.
RESET = """
reset all; set session authorization default; reset role; close all; deallocate all; unlisten *;
discard temp; discard sequences;
select pg_advisory_unlock_all(), case when not starts_with(current_setting('datestyle'), 'ISO')
    then set_config('datestyle', 'ISO', false) end
"""


class TransactionPool:
    def __init__(self, connector: Connector, size: int) -> None:
        self.connector = connector
        self._size = size
        self._free = asyncio.Semaphore(size)
        self._idle: dict[Connection, asyncio.TimerHandle] = {}
        self._lent: set[Connection] = set()
        self.returned_at = 0.0
        self._closed = False
        self.stall: str | None = None
        """Set once a job has waited long for a connection, until a connection is given back."""

    @cached_property
    def name(self) -> str:
        """The `application_name` of the node's sessions."""
        return str(conninfo_to_dict(self.connector.conninfo).get("application_name", ""))

    async def borrow(self) -> Connection:
        await self._take_turn()
        try:
            conn = await self._working_connection()
        except BaseException:
            self._free.release()
            raise
        self._lent.add(conn)
        return conn

    def give_back(self, conn: Connection, *, clean: bool) -> None:
        """End a loan. The connection is closed unless it is `clean`: `RESET` has run on it."""
        self._lent.remove(conn)
        self.free_place()
        if clean and not self._closed and conn.info.transaction_status == TransactionStatus.IDLE:
            timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._close_idle, conn)
            self._idle[conn] = timer
        else:
            conn.pgconn.finish()

    async def take_place(self) -> None:
        """Make room, until `free_place`, for a connection of an ORM or of another process."""
        await self._take_turn()
        if self._idle:
            self._close_idle(next(iter(self._idle)))

    def note_backend(self, pid: int) -> None:
        """Say which server process has the place. Only a runner's pool needs to know."""

    def free_place(self) -> None:
        self.returned_at, self.stall = time.monotonic(), None
        self._free.release()

    def close(self) -> None:
        self._closed = True
        for conn in self._lent:
            connection.abort(conn)
        for conn in list(self._idle):
            self._close_idle(conn)

    async def _take_turn(self) -> None:
        """Wait for as long as connections keep coming back, since the line is then moving."""
        if not self._free.locked():
            await self._free.acquire()
            return
        began, turn = time.monotonic(), asyncio.ensure_future(self._free.acquire())
        try:
            while not (await asyncio.wait([turn], timeout=min(SECONDS_TO_WARN, 1)))[0]:
                self._check_progress(time.monotonic() - max(began, self.returned_at))
        except BaseException:
            if not turn.cancel():
                self._free.release()
            raise

    def _check_progress(self, stalled: float) -> None:
        cause = (
            f"all {self._size} connections of transaction_pool are held by other jobs' "
            f"transactions, and none has ended in {stalled:.0f} s. Raise transaction_pool, or "
            "open a transaction only after any wait or slow call"
        )
        if stalled >= SECONDS_TO_WARN:
            if self.stall is None:
                logger.warning("a job is waiting for a connection: %s", cause)
            self.stall = cause
        if stalled >= SECONDS_TO_WAIT:
            raise TimeoutError(f"the job got no connection: {cause}")

    async def _working_connection(self) -> Connection:
        while self._idle:
            conn, timer = self._idle.popitem()
            timer.cancel()
            if not connection.has_input(conn):
                return conn
            conn.pgconn.finish()
        if self._closed:
            raise DatabaseUnavailable("the node has stopped")
        conn = await self.connector.connect(psycopg.AsyncConnection)
        try:
            with Deadline(conn, connection.DEADLINE):
                # This also makes a pooler forget the node's name, which it would leave on sessions
                # for other clients. The rescuer would then end those sessions.
                await conn.execute(RESET)
        except BaseException:
            conn.pgconn.finish()
            raise
        return conn

    def _close_idle(self, conn: Connection) -> None:
        self._idle.pop(conn).cancel()
        conn.pgconn.finish()


class FitEngine(NamedTuple):
    """What is known of an ORM's engine that can carry jobs' transactions."""

    finishing_role: str
    idle_limit: float
    """Its `idle_in_transaction_session_timeout`, in seconds."""


class TransactionPools:
    """One pool for async workers and one for plain workers. Each pool connects on first use."""

    def __init__(self, connector: Connector, schema: Schema, size: int, notify: bool) -> None:
        self.schema = schema
        self.notify = notify
        self.loop = asyncio.get_running_loop()
        self.for_tasks = TransactionPool(connector, size)
        self.for_threads = TransactionPool(connector, size)
        self.closed = False
        self.on_close: set[Callable[[], asyncio.Task[None]]] = set()
        """A function for each open transaction of an ORM, which breaks its connection."""
        self.fit_engines: WeakKeyDictionary[object, FitEngine] = WeakKeyDictionary()

    @property
    def stall(self) -> str | None:
        return self.for_tasks.stall or self.for_threads.stall

    async def close(self) -> None:
        self.closed = True
        self.for_tasks.close()
        self.for_threads.close()
        await wait_for_tasks([close() for close in list(self.on_close)], _SECONDS_TO_BREAK)
