"""The runner: a child process that makes a node's isolated attempts, one at a time."""

import asyncio
import copy
import faulthandler
import os
from contextlib import AsyncExitStack, ExitStack
from dataclasses import replace

from stepwell.errors import ConfigError, ResourceError
from stepwell.queue.db.connection import Connection
from stepwell.queue.db.connector import Connector
from stepwell.queue.db.statement import Schema
from stepwell.queue.lifecycle.finish import Verdict
from stepwell.runtime.concurrency import forks
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.execution import log_records
from stepwell.runtime.execution.attempt import Attempt
from stepwell.runtime.execution.lingering import LingeringCall
from stepwell.runtime.isolation import logs, overrides, program
from stepwell.runtime.isolation.channel import Channel
from stepwell.runtime.isolation.messages import (
    Connected,
    Idle,
    PoolName,
    Ready,
    Reserve,
    Run,
    Setup,
)
from stepwell.runtime.isolation.program import AppParts
from stepwell.runtime.isolation.runner_attempt import RunnerAttempt
from stepwell.runtime.transactions.pool import TransactionPool, TransactionPools
from stepwell.telemetry.export import exporting


def serve(descriptor: int, lifeline: int) -> None:
    os.set_inheritable(lifeline, False)
    channel = Channel(descriptor)
    if not isinstance(setup := channel.receive(), Setup):
        return
    with ExitStack() as stack:
        try:
            app = program.load(setup.program)
            if setup.observed:
                stack.enter_context(exporting())
        except ConfigError as error:
            channel.send(Ready(os.getpid(), str(error)))
            return
        faulthandler.enable(lifeline)  # The stacks of a crash go into the attempt's error.
        log_records.install()
        logs.forward(channel.send, setup.log_levels)
        vars(app.enqueuer.keyring).update(setup.secrets, _loaded=None)
        database = app.database
        address = copy.copy(database.address)
        address.given, address.server = setup.url, None
        database.settings = replace(database.settings, listen_url=setup.listen_url)
        stack.enter_context(database.redirected(address, Schema(setup.schema)))
        overrides.install(app.resources, setup.overrides)
        asyncio.run(_make_attempts(app, channel, setup.node_name))


async def _make_attempts(app: AppParts, channel: Channel, node_name: str) -> None:
    owner = _Owner(app, channel, node_name, await app.database.connector())
    app.enqueuer.local_nodes.add(channel)
    async with AsyncExitStack() as stack:
        stack.enter_context(forks.guarded())
        resources = await stack.enter_async_context(AsyncExitStack())
        channel.listen()
        try:
            holder = await resources.enter_async_context(app.resources.held(reopens=False))
        except ResourceError as error:
            channel.send(Ready(os.getpid(), f"in an isolated job's process, {error}"))
            return
        channel.send(Ready(os.getpid(), None))
        while isinstance(order := await channel.orders.get(), Run):
            logs.set_levels(order.log_levels)
            if holder.failure is not None:
                await resources.aclose()
                holder = await resources.enter_async_context(app.resources.held(reopens=False))
            await RunnerAttempt(order, app.registry[order.claim.worker], owner, channel).make()
            del order  # Its arguments may be large.
            channel.send(Idle())


class _Owner:
    """Stands in for the executor. The node keeps the slot, and hears of outcomes by messages."""

    def __init__(self, app: AppParts, channel: Channel, name: str, connector: Connector) -> None:
        self.name = name
        self.loop = asyncio.get_running_loop()
        self.pool: Runner = channel
        self.job_pool: Runner = channel
        self.enqueuer = app.enqueuer
        self.hooks = app.hooks
        pools = TransactionPools(connector, app.database.schema, 1, app.database.notify)
        pools.for_tasks = _ReservingPool(connector, channel, "for_tasks")
        pools.for_threads = _ReservingPool(connector, channel, "for_threads")
        self.transactions = pools

    def report(self, attempt: Attempt) -> None: ...

    def free_slot(self, attempt: Attempt) -> None: ...

    def forget(self, attempt: Attempt, verdict: Verdict) -> None: ...

    def hint(self) -> None: ...

    def runs_on(self, job_id: int, call: LingeringCall) -> None: ...


class _ReservingPool(TransactionPool):
    """Has a connection only while the node holds a place for it in the node's own pool."""

    def __init__(self, connector: Connector, channel: Channel, name: PoolName) -> None:
        super().__init__(connector, 1)
        self._channel = channel
        self._name: PoolName = name

    async def borrow(self) -> Connection:
        await self._reserve()
        conn = await super().borrow()
        self.note_backend(conn.info.backend_pid)
        return conn

    async def take_place(self) -> None:
        await self._reserve()
        await super().take_place()

    def note_backend(self, pid: int) -> None:
        self._channel.send(Connected(pid))

    def give_back(self, conn: Connection, *, clean: bool) -> None:
        super().give_back(conn, clean=False)

    async def _reserve(self) -> None:
        conninfo = await self._channel.ask(lambda number: Reserve(number, self._name))
        self.connector = self.connector.to(conninfo)
