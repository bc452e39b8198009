"""Waking a watcher when a notification names something that it waits for."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psycopg

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db.statement import Statement
from stepwell.runtime.connections.pool import DedicatedConnection
from stepwell.runtime.connections.subscription import Subscription
from stepwell.runtime.settings import NodeSettings

logger = logging.getLogger("stepwell")

_SECONDS_BEFORE_LISTENING = 0.1
"""A wait that ends sooner than this is not worth opening a connection for."""


class Topic(NamedTuple):
    channel: Statement[str]
    payload: str


class Hints:
    """One listening connection for all waiters. It closes a tick or two after the last leaves."""

    def __init__(
        self,
        connection: DedicatedConnection,
        channel: Statement[str],
        settings: NodeSettings,
        wake: Callable[[], None],
    ) -> None:
        self._connection = connection
        self._channel = channel
        self._channel_name: str | None = None
        self._settings = settings
        self._wake = wake
        self._subscription = Subscription(connection, self._settings.deadline, wake, self._hear)
        self._wanted: Counter[str] = Counter()
        self._wanted_lately = False
        self._is_pooled = False
        self._task: asyncio.Task[None] | None = None

    @contextmanager
    def about(self, payload: str) -> Iterator[None]:
        self._wanted[payload] += 1
        if not self._is_pooled and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._serve())
        try:
            yield
        finally:
            # A reader briefly stops waiting after each update, so keep listening.
            self._wanted_lately = True
            self._wanted[payload] -= 1
            if not self._wanted[payload]:
                del self._wanted[payload]

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    def disconnect(self) -> None:
        """Close the connection of an event loop that was closed with its tasks unfinished."""
        self._connection.discard()

    async def _serve(self) -> None:
        await asyncio.sleep(_SECONDS_BEFORE_LISTENING)
        while self._wanted and not self._is_pooled:
            try:
                await self._listen()
            except (DatabaseUnavailable, psycopg.Error) as error:
                logger.debug("readers poll until they can listen again: %s", error)
                await asyncio.sleep(self._settings.tick)
            finally:
                await self._connection.close()

    async def _listen(self) -> None:
        self._channel_name = self._channel_name or await self._connection.run(self._channel)
        while self._wanted or self._wanted_lately:
            self._wanted_lately = False
            if not await self._subscription.is_possible():
                self._is_pooled = True
                logger.info("readers poll behind a transaction pooler, unless listen_url is set")
                return
            await self._subscription.listen([self._channel_name], self._settings.tick)

    def _hear(self, payload: str) -> None:
        if payload in self._wanted:
            self._wake()
