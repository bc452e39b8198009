"""Waking a watcher when a notification names something that it waits for."""

import asyncio
import logging
from typing import Any

import psycopg

from stepwell.errors import DatabaseUnavailable
from stepwell.runtime.connections.pool import DedicatedConnection
from stepwell.runtime.connections.subscription import Subscription
from stepwell.runtime.connections.watcher import Feed, Watcher
from stepwell.runtime.settings import NodeSettings

logger = logging.getLogger("stepwell")

_SECONDS_BEFORE_LISTENING = 0.1
"""A wait that ends sooner than this is not worth opening a connection for."""


class Hints:
    """One listening connection for all waiters. It closes a tick or two after the last leaves."""

    def __init__(
        self,
        connection: DedicatedConnection,
        settings: NodeSettings,
        feed: Feed[Any, Any],
        watcher: Watcher[Any, Any],
    ) -> None:
        self._connection = connection
        self._settings = settings
        self._feed = feed
        self._watcher = watcher
        self._channel_name: str | None = None
        self._subscription = Subscription(connection, settings.deadline, watcher.wake, self._hear)
        self._wanted_lately = False
        self._is_pooled = False
        self._task: asyncio.Task[None] | None = None

    async def wait(self, key: Any) -> Any:
        """Wait with the watcher, and listen meanwhile."""
        if not self._is_pooled and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._serve())
        try:
            return await self._watcher.wait(key, expects_hint=self._feed.expects_hint(key))
        finally:
            # A reader briefly stops waiting after each update, so keep listening.
            self._wanted_lately = True

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    def disconnect(self) -> None:
        """Close the connection of an event loop that was closed with its tasks unfinished."""
        self._connection.discard()

    async def _serve(self) -> None:
        await asyncio.sleep(_SECONDS_BEFORE_LISTENING)
        while self._watcher.has_waiters() and not self._is_pooled:
            try:
                await self._listen()
            except (DatabaseUnavailable, psycopg.Error) as error:
                logger.debug("readers poll until they can listen again: %s", error)
                await asyncio.sleep(self._settings.tick)
            finally:
                await self._connection.close()

    async def _listen(self) -> None:
        self._channel_name = self._channel_name or await self._connection.run(self._feed.channel)
        while self._watcher.has_waiters() or self._wanted_lately:
            self._wanted_lately = False
            if not await self._subscription.is_possible():
                self._is_pooled = True
                logger.info("readers poll behind a transaction pooler, unless listen_url is set")
                return
            await self._subscription.listen([self._channel_name], self._settings.tick)

    def _hear(self, payload: str) -> None:
        if self._feed.hear(payload):
            self._watcher.poll_soon()
