"""An app's access to its database, from any event loop or thread."""

import asyncio
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

from stepwell.errors import DatabaseUnavailable, InvalidInput
from stepwell.queue.db import connection, ledger, migrator
from stepwell.queue.db.connector import Connector
from stepwell.queue.db.migration import Migration, bundled
from stepwell.queue.db.statement import Routine, Schema, Statement
from stepwell.queue.db.url import conninfo_of
from stepwell.runtime.connections import background, caller
from stepwell.runtime.connections.address import Address
from stepwell.runtime.connections.batcher import Batcher, BatchQuery, Key, Result
from stepwell.runtime.connections.hints import Hints, Topic
from stepwell.runtime.connections.pool import DedicatedConnection, Pool
from stepwell.runtime.connections.watcher import K, PollQuery, V, Watcher
from stepwell.runtime.settings import NodeSettings

T = TypeVar("T")

_SECONDS_TO_MIGRATE = 600


class _Session:
    """The pool, watchers, listeners and batchers that belong to one event loop."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.watchers: dict[object, Watcher[Any, Any]] = {}
        self.hints: dict[object, Hints] = {}
        self.batchers: dict[object, Batcher[Any, Any]] = {}
        self.users = 0
        self.process = os.getpid()

    async def close(self) -> None:
        for watcher in self.watchers.values():
            watcher.close(DatabaseUnavailable("the app was closed during this wait"))
        for hints in list(self.hints.values()):
            await hints.close()
        await self.pool.close()


_Sessions = dict[asyncio.AbstractEventLoop, _Session]


class Database:
    """Runs an app's client calls.

    A call runs on the caller's event loop if the app is open there, and otherwise on the background
    loop.
    """

    def __init__(
        self, address: Address, schema: Schema, pool_size: int, settings: NodeSettings
    ) -> None:
        self.address = address
        self.schema = schema
        self.pool_size = pool_size
        self.settings = settings
        self._caller = caller.Caller()
        self._checked: Connector | None = None
        self._checks: dict[asyncio.AbstractEventLoop, asyncio.Task[Connector]] = {}
        self._sessions: _Sessions = {}
        self.on_redirect: list[Callable[[], None]] = []
        """Callbacks for `redirected`, each of which clears a cache of this database's contents."""
        weakref.finalize(self, _abandon, self._sessions)

    @property
    def notify(self) -> bool:
        """Whether statements should send notifications."""
        return self.settings.notify

    async def run(self, statement: Statement[T], conn: caller.AsyncConn | None = None) -> T:
        """Execute a statement in the caller's transaction, or else commit it by itself."""
        if conn is not None:
            return await self._caller.run(conn, self.schema, statement)
        if session := self._sessions.get(asyncio.get_running_loop()):
            return await session.pool.run(statement)
        return await self._on_its_loop(lambda session: session.pool.run(statement))

    def run_sync(self, statement: Statement[T], conn: caller.SyncConn | None = None) -> T:
        if conn is not None:
            return self._caller.run_sync(conn, self.schema, statement)
        return self.block_on(self.run(statement))

    async def load_batched(self, batch: BatchQuery[Key, Result], key: Key) -> Result:
        """Get the result for `key` from one statement, which also serves other callers' keys."""

        def load(session: _Session) -> Awaitable[Result]:
            if batch not in session.batchers:
                session.batchers[batch] = Batcher(session.pool, batch)
            batcher: Batcher[Key, Result] = session.batchers[batch]
            return batcher.load(key)

        return await self._on_its_loop(load)

    async def watch(
        self, query: PollQuery[K, V], key: K, timeout: float | None, topic: Topic | None = None
    ) -> V:
        """Wait until `query` gives a value for `key`, through outages too, or raise TimeoutError.

        A notification on `topic` triggers a poll at once. Every call with the same `query` must
        use the same channel.
        """
        if timeout is not None and timeout < 1 and key in (found := await self.run(query([key]))):
            return found[key]  # The query runs once, however short the timeout is.

        async def wait(session: _Session) -> V:
            settings = self.settings
            if query not in session.watchers:
                session.watchers[query] = Watcher(session.pool, query)
            watcher: Watcher[K, V] = session.watchers[query]
            async with asyncio.timeout(timeout):
                if topic is None or not settings.notify:
                    return await watcher.wait(key)
                if query not in session.hints:
                    connector = (await self.checked()).to(settings.listen_conninfo())
                    listener = DedicatedConnection(connector, self.schema, settings.deadline)
                    session.hints[query] = Hints(listener, topic.channel, settings, watcher.wake)
                with session.hints[query].about(topic.payload):
                    return await watcher.wait(key)

        return await self._on_its_loop(wait)

    def wake_key(self, query: PollQuery[K, Any], key: K) -> None:
        """Poll now if a caller on this event loop is watching `key`."""
        session = self._sessions.get(asyncio.get_running_loop())
        if session is not None and (watcher := session.watchers.get(query)):
            watcher.wake_key(key)

    @staticmethod
    def block_on(call: Coroutine[Any, Any, T]) -> T:
        """Run a client call on the background loop, and block until it returns."""
        future = asyncio.run_coroutine_threadsafe(call, background.loop())
        try:
            return future.result()
        finally:
            future.cancel()

    def refuse_to_block(self, method: str, timeout: float | timedelta | None = None) -> None:
        """Raise if a blocking wait would block an event loop that the app is open on.

        A node on that loop could never run the job that ends the wait. A zero timeout is allowed.
        """
        if timeout is not None and not timeout:
            return
        with suppress(RuntimeError):  # No loop is running.
            if asyncio.get_running_loop() in self._sessions:
                raise InvalidInput(
                    f"{method}_sync would block the event loop that the app is open on: "
                    f"use {method}() instead"
                )

    async def connector(self) -> Connector:
        """Return the connector, without checking the schema."""
        resolve = self.address.resolve
        url = resolve() if self.address.configured() else await asyncio.to_thread(resolve)
        return Connector(conninfo_of(url))

    async def migrate(self) -> list[Migration]:
        migration = migrator.apply(self.schema, bundled(), _SECONDS_TO_MIGRATE)
        return await self.run_unchecked(migration, _SECONDS_TO_MIGRATE + connection.DEADLINE)

    async def run_unchecked(self, routine: Routine[T], seconds: float = connection.DEADLINE) -> T:
        """Run a routine in one transaction, on a new connection, whatever the schema's version."""
        async with await connection.connect(await self.connector()) as conn:
            with connection.Deadline(conn, seconds):
                async with conn.transaction():
                    return await connection.run_routine(conn, self.schema, routine)

    @property
    def in_use(self) -> bool:
        """Whether the app has connected, after which its address and schema must not change."""
        return self._checked is not None

    async def checked(self) -> Connector:
        """Return the connector, after checking once that the schema fits this release."""
        if self._checked is None:
            # Concurrent first calls share one check.
            loop = asyncio.get_running_loop()
            if loop not in self._checks:
                self._checks[loop] = loop.create_task(self._check())
                self._checks[loop].add_done_callback(lambda _: self._checks.pop(loop))
            self._checked = await asyncio.shield(self._checks[loop])
        return self._checked

    def checked_sync(self) -> Connector:
        return self.block_on(self.checked())

    async def open(self) -> None:
        """Run this event loop's calls on the loop itself, until each `open` has had a `close`."""
        (await self._session_here()).users += 1

    async def close(self) -> None:
        loop = asyncio.get_running_loop()
        session = self._sessions[loop]
        session.users -= 1
        if session.users == 0:
            await self._sessions.pop(loop).close()

    @contextmanager
    def redirected(self, address: Address, schema: Schema) -> Iterator[None]:
        """Use another database during the block. No connection or cached state carries over."""
        before = self.address, self.schema, self._checked
        self.address, self.schema, self._checked = address, schema, None
        set_aside = self._swap_sessions({})
        try:
            yield
        finally:
            self.address, self.schema, self._checked = before
            opened = self._swap_sessions(set_aside)
            if session := opened.pop(background.loop(), None):
                self.block_on(session.close())
            _abandon(opened)

    def _swap_sessions(self, sessions: _Sessions) -> _Sessions:
        replaced = dict(self._sessions)
        self._sessions.clear()  # Changed in place, since the finalizer holds this dict.
        self._sessions.update(sessions)
        for clear in self.on_redirect:
            clear()
        return replaced

    async def _check(self) -> Connector:
        connector = await self.connector()
        if self.address.server is not None:
            await self.migrate()
        else:
            await self.run_unchecked(ledger.check(self.schema))
        return connector

    async def _session_here(self) -> _Session:
        loop = asyncio.get_running_loop()
        if loop not in self._sessions:
            connector = await self.checked()
            if loop not in self._sessions:
                self._sessions[loop] = _Session(Pool(connector, self.schema, self.pool_size))
        return self._sessions[loop]

    async def _on_its_loop(self, work: Callable[[_Session], Awaitable[T]]) -> T:
        async def here() -> T:
            return await work(await self._session_here())

        loop = asyncio.get_running_loop()
        if loop in self._sessions or loop is background.loop():
            return await here()
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(here(), background.loop())
        )


def _abandon(sessions: _Sessions) -> None:
    for loop, session in sessions.items():
        if session.process != os.getpid():
            background.inherited.append(session)
        elif loop.is_running():
            closing = asyncio.run_coroutine_threadsafe(session.close(), loop)
            if not threading.main_thread().is_alive():  # At exit, the loop's thread is not joined.
                futures.wait([closing], timeout=2)
