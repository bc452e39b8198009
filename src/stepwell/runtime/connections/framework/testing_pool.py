"""The pool for a framework's test database."""

import threading
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import psycopg

from stepwell.queue.db.connector import Connector
from stepwell.queue.db.session import Session
from stepwell.queue.db.statement import Schema, Statement, nothing
from stepwell.runtime.connections.framework import own_locks
from stepwell.runtime.connections.framework.source import DatabaseSource
from stepwell.runtime.connections.pool import Execute, Pool

T = TypeVar("T")

_one_savepoint_at_a_time = threading.RLock()


class TestingPool(Pool):
    """Runs statements in the test's transaction if it has one, and leaves no connection open."""

    def __init__(
        self, source: DatabaseSource, connector: Connector, schema: Schema, size: int
    ) -> None:
        super().__init__(connector, schema, size)
        self._source = source

    async def run(
        self, statement: Statement[T], deadline: float | None = None, execute: Execute | None = None
    ) -> T:
        if (conn := self._source.test_transaction()) is None:
            return await super().run(statement, deadline, execute)
        # The savepoint keeps an error from aborting the test's transaction. `conn.transaction()`
        # would commit instead, if the test has not yet sent its BEGIN.
        with _one_savepoint_at_a_time:
            conn.execute("savepoint stepwell")
            try:
                result = _execute(conn, self._schema, statement)
            except Exception:
                conn.execute("rollback to savepoint stepwell; release savepoint stepwell")
                raise
            conn.execute("release savepoint stepwell")
            return result

    @asynccontextmanager
    async def lend(self) -> AsyncIterator[Session]:
        async with super().lend() as conn:
            try:
                yield conn
            finally:
                self.empty()


class Uncommitted:
    """What a test's open savepoint has written, which outside a test only it could see or change.

    It holds the ids of new jobs and runs, so that a test fails where production would.
    """

    def __init__(self, source: DatabaseSource | None) -> None:
        self._source = source
        self._savepoint: str | None = None
        self._keys: set[object] = set()

    def add(self, keys: Iterable[object]) -> None:
        if self._source is not None and (savepoint := self._source.test_savepoint()) is not None:
            if savepoint != self._savepoint:
                self._savepoint, self._keys = savepoint, set()
            self._keys.update(keys)

    def add_run(self, run_id: str, conversation_id: str) -> None:
        self.add([run_id, ("conversation", conversation_id)])

    def require_unlocked(self, conversation_id: str) -> None:
        if ("conversation", conversation_id) in self:
            raise own_locks.refusal()

    def __contains__(self, key: object) -> bool:
        return (
            self._source is not None
            and key in self._keys
            and self._source.test_savepoint() == self._savepoint
        )


def outside_the_test(what: str) -> str:
    return (
        f"{what} has a connection of its own, which cannot see into the transaction that wraps "
        "this test: use a test that commits, such as Django's TransactionTestCase"
    )


def _execute(conn: psycopg.Connection[Any], schema: Schema, statement: Statement[T]) -> T:
    cursor = psycopg.Cursor(conn, row_factory=psycopg.rows.tuple_row)
    for name in ("json", "jsonb", "timestamptz"):  # Frameworks read these in ways of their own.
        oid = psycopg.adapters.types[name].oid
        if loader := psycopg.adapters.get_loader(oid, psycopg.pq.Format.TEXT):
            cursor.adapters.register_loader(oid, loader)
    cursor.execute(schema.render(statement).encode(), statement.params, prepare=False)
    has_rows = statement.read is not nothing and cursor.description is not None
    return statement.read(cursor.fetchall() if has_rows else [])
