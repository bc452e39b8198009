"""An app's access to its database, from any process, thread or event loop."""

import asyncio
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar, cast

from stepwell.errors import InvalidInput, NotFound
from stepwell.queue.db import connection, migrator, schema_version, waiting
from stepwell.queue.db.connector import Connector
from stepwell.queue.db.migration import Migration, bundled
from stepwell.queue.db.session import Session
from stepwell.queue.db.statement import Routine, Schema, Statement
from stepwell.queue.db.url import conninfo_of
from stepwell.runtime.connections import caller
from stepwell.runtime.connections.address import Address
from stepwell.runtime.connections.batcher import BatchQuery, Key, Result
from stepwell.runtime.connections.framework import joining, own_locks
from stepwell.runtime.connections.framework.source import DatabaseSource
from stepwell.runtime.connections.framework.testing_pool import (
    TestingPool,
    Uncommitted,
    outside_the_test,
)
from stepwell.runtime.connections.hints import Hints
from stepwell.runtime.connections.pool import DedicatedConnection, Pool, Runner
from stepwell.runtime.connections.shared import Shared
from stepwell.runtime.connections.watcher import LONGEST_PAUSE, Feed, K, PollQuery, V, Watcher
from stepwell.runtime.settings import NodeSettings

T = TypeVar("T")

_SECONDS_TO_MIGRATE = 600
# Blocking waits get no notifications, so those that would use them poll more often.
_PAUSE_WITHOUT_HINTS = 0.1

# The process id is part of the key, because not every server that forks runs Python's fork hooks.
_ByProcess = dict[tuple[int, str, Schema], Shared]


class Database:
    """Runs an app's client calls: on the caller's event loop, or under `block_on` on its thread."""

    block_on = staticmethod(waiting.block_on)

    def __init__(
        self,
        address: Address,
        schema: Schema,
        pool_size: int,
        settings: NodeSettings,
        password: Callable[[], str] | None = None,
    ) -> None:
        self.address = address
        self.schema = schema
        self.pool_size = pool_size
        self.settings = settings
        self._password = password
        self._migrate_command = (address.source or DatabaseSource).migrate_command
        self._caller = caller.Caller(self._migrate_command)
        self.uncommitted = Uncommitted(address.source)
        self._checked: Connector | None = None
        self._source_url: str | None = None
        self._shared: _ByProcess = {}
        self._waits: set[object] = set()
        self.on_redirect: list[Callable[[], None]] = []
        """Callbacks for `redirected`, each of which clears a cache of this database's contents."""
        weakref.finalize(self, _disconnect, self._shared)

    @property
    def notify(self) -> bool:
        """Whether statements should send notifications."""
        return self.settings.notify

    @property
    def is_testing(self) -> bool:
        return self.address.source is not None and self.address.source.is_testing()

    @property
    def in_test_transaction(self) -> bool:
        source = self.address.source
        return source is not None and source.test_transaction() is not None

    def refuse_in_test_transaction(self, what: str) -> None:
        if self.in_test_transaction:
            raise InvalidInput(outside_the_test(what))

    async def joined(self, conn: caller.AsyncConn | None) -> caller.AsyncConn | None:
        """Return `conn`, or else the transaction that the app's source knows the caller to be in.

        Only a public call that takes `conn=` asks this, so nothing else joins by accident.
        """
        if (source := self.address.source) is not None:
            if conn is None:
                return cast(
                    "caller.AsyncConn | None", await joining.find(source, source.transaction)
                )
            _refuse_outside_tests_database(source)
        return conn

    def joined_sync(self, conn: caller.SyncConn | None) -> caller.SyncConn | None:
        if (source := self.address.source) is not None:
            if conn is None:
                return cast("caller.SyncConn | None", joining.find_sync(source, source.transaction))
            _refuse_outside_tests_database(source)
        return conn

    async def explained(self, error: NotFound) -> NotFound:
        """Add to the error that the caller's open transaction may be the cause, if it has one."""
        source = self.address.source
        return error if source is None else await own_locks.explained(source, error)

    def listen_conninfo(self) -> str | None:
        """The listener's connection string, if that differs from the database's."""
        return None if self.is_testing else self.settings.listen_conninfo()

    async def run(self, statement: Statement[T], conn: caller.AsyncConn | None = None) -> T:
        """Execute a statement in the caller's transaction, or else commit it by itself."""
        if conn is not None:
            return await self._caller.run(conn, self.schema, statement)
        pool = self._shared_for(await self.checked()).pool
        if (source := self.address.source) is None:
            return await pool.run(statement)
        return await pool.run(statement, execute=own_locks.execute_for(source))

    async def run_long(self, statement: Statement[T], seconds: float) -> T:
        """Execute a statement that may take longer than the app's deadline."""
        pool = self._shared_for(await self.checked()).pool
        return await pool.run(statement, max(seconds, self.settings.deadline))

    def run_sync(self, statement: Statement[T], conn: caller.SyncConn | None = None) -> T:
        if conn is not None:
            return self._caller.run_sync(conn, self.schema, statement)
        return self.block_on(self.run(statement))

    async def load_batched(self, batch: BatchQuery[Key, Result], key: Key) -> Result:
        """Get the result for `key` from one statement, which also serves other callers' keys."""
        if waiting.blocking_call():
            return (await self.run(batch([key])))[0]
        shared = self._shared_for(await self.checked())
        return await shared.on_this_loop().batcher(batch).load(key)

    def on_this_loop(self, writer: Callable[[Runner], T]) -> T:
        """The `writer` that this event loop's callers share. The app must have connected."""
        shared = self._shared_for(cast("Connector", self._checked))
        return shared.on_this_loop().writer(writer)

    async def watch(self, query: PollQuery[K, V], key: K, timeout: float | None) -> V:
        """Wait until `query` gives a value for `key`, through outages, or raise TimeoutError."""
        if timeout is not None and timeout < 1 and key in (found := await self.run(query([key]))):
            return found[key]  # The query runs once, however short the timeout is.
        watcher = self._shared_for(await self.checked()).here().watcher(query)
        self._waits.add(wait := object())
        try:
            async with waiting.timeout(timeout):
                return await watcher.wait(key)
        finally:
            self._waits.remove(wait)

    async def follow(self, kind: Callable[[Runner], Feed[K, V]], key: K) -> V:
        """Wait until the shared feed of this kind gives a value for `key`, through outages too."""
        connector, settings = await self.checked(), self.settings
        shared = self._shared_for(connector)
        callers = shared.here()
        if kind not in callers.watchers:
            feed, only_polls = kind(shared.pool), callers is shared.blocking or self.is_testing
            new = Watcher(feed.poll, _PAUSE_WITHOUT_HINTS if only_polls else LONGEST_PAUSE)
            if settings.notify and not only_polls:
                connector = connector.to(settings.listen_conninfo())
                listener = DedicatedConnection(connector, self.schema, settings.deadline)
                callers.hints[kind] = Hints(listener, settings, feed, new)
            callers.watchers.setdefault(kind, new)
        result: V = await (callers.hints.get(kind) or callers.watchers[kind]).wait(key)
        return result

    def wake_key(self, query: PollQuery[K, Any], key: K) -> None:
        """Poll now if a caller in this process, blocking or on this event loop, watches `key`."""
        if self._waits and self._checked is not None:  # A node calls this for each job.
            for watcher in self._shared_for(self._checked).watchers_here(query):
                watcher.wake_key(key)

    def refuse_to_block(self, method: str, timeout: float | timedelta | None = None) -> None:
        """Raise if a blocking wait would block an event loop that the app is open on.

        A node on that loop could never run the job that ends the wait. A zero timeout is allowed.
        """
        if self._checked is None or (timeout is not None and not timeout):
            return
        with suppress(RuntimeError):  # No loop is running.
            if asyncio.get_running_loop() in self._shared_for(self._checked).opened:
                raise InvalidInput(
                    f"{method}_sync would block the event loop that the app is open on: "
                    f"use {method}() instead"
                )

    async def connector(self) -> Connector:
        """Return the connector, without checking the schema."""
        resolve = self.address.resolve
        here = self.address.configured() or waiting.blocking_call()
        url = resolve() if here else await asyncio.to_thread(resolve)
        return Connector(conninfo_of(url), None if self.address.server else self._password)

    async def migrate(self) -> list[Migration]:
        return await self.run_unchecked(
            self._migration(), _SECONDS_TO_MIGRATE + connection.DEADLINE
        )

    async def run_unchecked(self, routine: Routine[T], seconds: float = connection.DEADLINE) -> T:
        """Run a routine in one transaction, whatever the schema's version, and disconnect."""
        pool = self._shared_for(await self.connector()).pool
        pool.empty()  # An older session may still be read-only, and a routine cannot be repeated.
        async with pool.lend() as conn:
            try:
                return await self._follow(conn, routine, seconds)
            finally:
                conn.discard()

    @property
    def in_use(self) -> bool:
        """Whether the app has connected, after which its address and schema must not change."""
        return self._checked is not None

    async def checked(self) -> Connector:
        """Return the connector, after checking once that the schema fits this release."""
        if self.address.source is not None and (url := self.address.resolve()) != self._source_url:
            if self._source_url is not None:
                self._checked = None
                _disconnect(self._swap_shared({}))
            self._source_url = url
        if self._checked is not None:
            return self._checked
        connector = await self.connector()
        # The check uses the pool, so that a crowd of first calls stays within its size.
        async with self._shared_for(connector).pool.lend() as conn:
            if self._checked is not None:
                return self._checked
            if self.address.server is None:
                check = schema_version.check(self.schema, self._migrate_command)
                await self._follow(conn, check, connection.DEADLINE)
            else:
                await self._follow(conn, self._migration(), _SECONDS_TO_MIGRATE)
            self._checked = connector
        return connector

    def checked_sync(self) -> Connector:
        return self.block_on(self.checked())

    async def open(self) -> None:
        """Count one more use of the app on this event loop. The last `close` disconnects."""
        self._shared_for(await self.checked()).open()

    async def close(self) -> None:
        await self._shared_for(await self.checked()).close()

    @contextmanager
    def redirected(
        self, address: Address, schema: Schema, *, keep_password: bool = True
    ) -> Iterator[None]:
        """Use another database during the block. No connection or cached state carries over."""
        before = self.address, self.schema, self._checked, self._source_url, self._password
        self.address, self.schema, self._checked, self._source_url = address, schema, None, None
        if not keep_password:
            self._password = None
        set_aside = self._swap_shared({})
        try:
            yield
        finally:
            self.address, self.schema, self._checked, self._source_url, self._password = before
            _disconnect(self._swap_shared(set_aside))

    def clear_caches(self) -> None:
        for clear in self.on_redirect:
            clear()

    def new_pool(self, connector: Connector, size: int, purpose: str) -> Pool:
        if (source := self.address.source) is not None and source.is_testing():
            return TestingPool(source, connector, self.schema, size)
        return Pool(connector, self.schema, size, connection.DEADLINE, purpose)

    def _swap_shared(self, shared: _ByProcess) -> _ByProcess:
        replaced = dict(self._shared)
        self._shared.clear()  # Changed in place, since the finalizer holds this dict.
        self._shared.update(shared)
        self.clear_caches()
        return replaced

    def _shared_for(self, connector: Connector) -> Shared:
        # A forked child keeps its parent's entry, and never touches it.
        key = os.getpid(), connector.conninfo, self.schema
        if (shared := self._shared.get(key)) is None:
            purpose = "client calls, whose size App(pool=) sets"
            pool = self.new_pool(connector, self.pool_size, purpose)
            shared = self._shared.setdefault(key, Shared(pool))
        return shared

    def _migration(self) -> Routine[list[Migration]]:
        return migrator.apply(self.schema, bundled(), _SECONDS_TO_MIGRATE)

    async def _follow(self, conn: Session, routine: Routine[T], seconds: float) -> T:
        with connection.Deadline(conn, seconds):
            async with connection.transaction(conn, close_if_read_only=True):
                return await connection.run_routine(conn, self.schema, routine)


def _refuse_outside_tests_database(source: DatabaseSource) -> None:
    """After the tests, the framework's own connection leads to the real database again."""
    if source.is_testing():
        source.url()


def _disconnect(by_process: _ByProcess) -> None:
    for shared in list(by_process.values()):
        shared.disconnect()
