"""The parts that an app is made of. stepwell's other layers use them, and programs do not."""

import asyncio
import importlib
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any

from stepwell.errors import ConfigError
from stepwell.queue import checks
from stepwell.queue.cron.cron_entries import CronEntry
from stepwell.queue.encryption.keyring import Keyring
from stepwell.runtime.client.enqueuer import Enqueuer
from stepwell.runtime.client.middleware import EnqueueMiddleware
from stepwell.runtime.concurrency import forks
from stepwell.runtime.concurrency.service import Service
from stepwell.runtime.connections.database import Database
from stepwell.runtime.hooks import Hooks
from stepwell.runtime.node.config import NodeConfig
from stepwell.runtime.node.node import Node
from stepwell.runtime.registry import Registry
from stepwell.runtime.resources.resources import Resources
from stepwell.runtime.settings import Queue
from stepwell.runtime.worker import Worker


class AppCore:
    def __init__(
        self, database: Database, keyring: Keyring, queues: dict[str, Queue], imports: list[str]
    ) -> None:
        self.database = database
        self.keyring = keyring
        self.declared_queues = queues
        self.registry = Registry()
        self.registry.checks.append(keyring.ids)
        self.middleware = EnqueueMiddleware()
        self.hooks = Hooks(self.middleware)
        self.enqueuer = Enqueuer(database, self.middleware, keyring, self.registry)
        self.resources = Resources()
        self.cron_entries: dict[str, CronEntry] = {}
        self.services: dict[str, Service] = {}
        """More services for every node to run, under the names that the log gives them."""
        self.closers: list[Callable[[], Awaitable[None]]] = []
        """Cleanup functions. Each is called once the last node on an event loop has stopped."""
        self.flushers: list[Callable[[], Awaitable[None]]] = []
        """Functions that end a service's work, once a node or a test's `drain` has stopped."""
        self._imports = imports
        self._nodes_on: list[asyncio.AbstractEventLoop] = []
        """The event loop of each node that runs."""

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Do as `async with app:` does, but open no resource. For a command that runs no job."""
        await self.database.open()
        try:
            yield
        finally:
            await self.database.close()

    @asynccontextmanager
    async def running(self, config: NodeConfig) -> AsyncIterator[Node]:
        node = Node(config)
        async with self.connected(), AsyncExitStack() as closing:
            closing.enter_context(forks.guarded())  # A resource may be a pool of processes.
            await closing.enter_async_context(self.resources.held())
            self._nodes_on.append(loop := asyncio.get_running_loop())
            closing.push_async_callback(self._close_after_last_node, loop)
            for flush in self.flushers:
                closing.push_async_callback(flush)
            await node.start()
            try:
                yield node
            finally:
                await node.stop()

    def running_only(
        self, worker: Worker[..., Any], limit: int
    ) -> AbstractAsyncContextManager[Node]:
        """Run a node that has only this worker, for a process whose code need not be deployed.

        It stores nothing of the app's: no worker, cron entry, queue limit or retention.
        """
        self.database.refuse_in_test_transaction("a node")
        registry = Registry()
        registry.add(worker, publish=False)
        usual = self._config({worker.queue: limit})
        settings = replace(usual.settings, retention=None)
        alone = replace(usual, registry=registry, cron_entries={}, services={}, declared={})
        return self.running(replace(alone, settings=settings, is_guest=True))

    def load_imports(self) -> None:
        for module in self._imports:
            try:
                importlib.import_module(module)
            except ModuleNotFoundError as error:
                raise ConfigError(f'cannot import "{module}", from imports=: {error}') from None

    def node_limits(self, only: Collection[str] | None) -> dict[str, int]:
        """Return the queues that a node serves, each with how many jobs the node runs at once."""
        known = {worker.queue: Queue() for worker in self.registry} | self.declared_queues
        if only is not None:
            names = checks.names("queues", only, most=10_000)
            known = {name: known[checks.one_of("queue", name, known)] for name in names}
        return {name: queue.limit for name, queue in known.items()}

    def node_config(self, queues: Collection[str] | None) -> NodeConfig:
        """Import and check every worker, and return the config of a node for these queues."""
        self.load_imports()
        for check in self.registry.checks:
            check()
        limits = self.node_limits(queues)
        self.registry.require_slots(limits)
        return self._config(limits)

    async def _close_after_last_node(self, loop: asyncio.AbstractEventLoop) -> None:
        self._nodes_on.remove(loop)
        if loop not in self._nodes_on:
            async with AsyncExitStack() as closing:
                for close in self.closers:
                    closing.push_async_callback(close)

    def _config(self, limits: dict[str, int]) -> NodeConfig:
        return NodeConfig(
            f"{socket.gethostname()}:{os.getpid()}",
            limits,
            self.database.settings,
            self.registry,
            self.database,
            self.enqueuer,
            self.hooks,
            self.resources,
            self.cron_entries,
            self.services,
            self.declared_queues,
        )
