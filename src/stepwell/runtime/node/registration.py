"""A node's life under one lease: its connections and its services, from start to stop."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from stepwell.errors import SchemaError
from stepwell.queue import nodes
from stepwell.queue.admin import job_info
from stepwell.queue.db.connector import Connector
from stepwell.queue.storage import prune
from stepwell.runtime.concurrency.service import Service, Waker, supervise
from stepwell.runtime.concurrency.tasks import Tasks, wait_for_tasks, within
from stepwell.runtime.connections.pool import DedicatedConnection, Pool
from stepwell.runtime.dispatch.claim_reconciler import ClaimReconciler
from stepwell.runtime.dispatch.dispatcher import Dispatcher
from stepwell.runtime.dispatch.finish_retrier import FinishRetrier
from stepwell.runtime.dispatch.notifier import Notifier
from stepwell.runtime.dispatch.producers import Producers
from stepwell.runtime.dispatch.sweeper import Sweeper
from stepwell.runtime.execution.executor import Executor
from stepwell.runtime.maintenance.cron import Cron
from stepwell.runtime.maintenance.leader import Leader
from stepwell.runtime.maintenance.sequence_releaser import SequenceReleaser
from stepwell.runtime.node.config import NodeConfig
from stepwell.runtime.node.health import Health, examine
from stepwell.runtime.node.heartbeat import Heartbeat
from stepwell.runtime.node.leader_services import leader_services, rescue_as_guest
from stepwell.runtime.node.publisher import Publisher
from stepwell.runtime.node.resolver import Resolver
from stepwell.runtime.node.stalls import StallWatcher
from stepwell.runtime.transactions.pool import TransactionPools
from stepwell.telemetry.gauges import GaugeSet

logger = logging.getLogger("stepwell")

_SERVICE_CONNECTIONS = 3
_JOB_CONNECTIONS = 3
# The other four are for exchanges, the heartbeat, listening and vacuuming.
OWN_CONNECTIONS = _SERVICE_CONNECTIONS + _JOB_CONNECTIONS + 4

# How long a start may wait for the jobs that came before their workers to get their options.
_SECONDS_TO_RESOLVE = 0.5

# The time that a stop may take after the grace period, if the database does not answer.
_SECONDS_TO_FLUSH = 3
_SECONDS_TO_LEAVE = 2
_SECONDS_TO_CLOSE = 1


class Registration:
    def __init__(
        self,
        config: NodeConfig,
        connector: Connector,
        on_end: Callable[[SchemaError | None], None],
        publisher: Publisher,
    ) -> None:
        self.id = secrets.randbits(63)
        self._config = config
        self._publisher = publisher
        settings, schema = config.settings, config.database.schema
        connector = connector.named(nodes.application_name(self.id))
        listener = connector.to(config.database.listen_conninfo())
        listener = listener.named(nodes.application_name(self.id))
        self._connector = connector
        self._services = Tasks()
        self._pool = Pool(connector, schema, _SERVICE_CONNECTIONS, settings.deadline, "maintenance")
        self._job_pool = Pool(
            connector, schema, _JOB_CONNECTIONS, settings.deadline, "cron and checkpoints"
        )
        self._exchange_connection = DedicatedConnection(connector, schema, settings.deadline)
        self._listening_connection = DedicatedConnection(listener, schema, settings.deadline)
        self._heartbeat = Heartbeat(self.id, connector, schema, settings, on_end)
        self._recheck = {name: Waker() for name in ("poll", "lost", "heads", "strays", "sweep")}
        self.leader = Leader(self.id, settings, self._pool)
        exchange_due = Waker()
        self._producers = Producers(config.limits, exchange_due.wake)
        self.executor = Executor(
            config.name,
            self._producers,
            exchange_due,
            config.registry,
            self._pool,
            self._job_pool,
            config.enqueuer,
            config.hooks,
            TransactionPools(connector, schema, settings.transaction_pool, settings.notify),
            on_settled=partial(config.database.wake_key, job_info.ended),
        )
        self._finish_retrier = FinishRetrier(self._pool, settings.notify, self._producers.hint)
        self._dispatcher = Dispatcher(
            self.id,
            settings,
            config.registry,
            self._exchange_connection,
            self._producers,
            self.executor,
            exchange_due,
            self._finish_retrier,
            self._heartbeat.has_lease,
            self._recheck_all,
        )
        self._reconciler = ClaimReconciler(
            self.id, settings, self._pool, self.executor, self._dispatcher.under_way
        )
        self._sweeper = Sweeper(self._pool, self._producers, self._dispatcher.claimant, settings)
        self._stall_watcher = StallWatcher(self._pool, self._producers, self.executor)
        self._resolver = Resolver(self._pool, config.registry, config.enqueuer, settings.poll)
        self._notifier = Notifier(
            self._listening_connection,
            self._pool,
            settings,
            GaugeSet(schema.name, lambda: not self.executor.draining),
            self._producers.hint,
            self._on_control,
        )

    def health(self) -> Health:
        return examine(
            self._config.settings,
            self._heartbeat,
            self._producers,
            self.executor,
            self._dispatcher.exchanged_at,
            self._notifier.deafness,
            self._stall_watcher.stalls,
        )

    async def start(self) -> None:
        config = self._config
        try:
            if config.settings.retention is not None:
                await self._exchange_connection.run(prune.set_retention(config.settings.retention))
            await self._exchange_connection.run(
                nodes.register(
                    self.id,
                    config.name,
                    config.limits,
                    config.declared,
                    config.registry.names,
                    config.settings.lease,
                    is_guest=config.is_guest,
                )
            )
            await self._publisher.announce(self._exchange_connection, self.id)
            # The service does whatever is left, and reports any error.
            await within(_SECONDS_TO_RESOLVE, self._resolver.catch_up())
        except BaseException:
            try:  # The registration may have committed all the same.
                await within(_SECONDS_TO_LEAVE, self._pool.run(nodes.leave(self.id)))
            finally:
                await self._close()
            raise
        self._heartbeat.start()
        config.enqueuer.local_nodes.add(self)
        self._start_services()

    def hint(self, queues: Iterable[str]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self.executor.loop.call_soon_threadsafe(self._producers.hint, queues)

    async def drain(self) -> None:
        """Stop claiming jobs, and wait for the jobs that the node holds to end."""
        self.executor.draining = True
        async with self._dispatcher.under_way:
            pass
        await self.executor.emptied()

    async def stop(self) -> None:
        """Release the jobs that are still held, and deregister. Takes a few seconds at most."""
        self._config.enqueuer.local_nodes.discard(self)
        self.executor.draining = True
        self.executor.release_all()
        try:
            if not await within(_SECONDS_TO_FLUSH, self._flush()):
                logger.warning("stopping without word from the database: jobs will be rescued")
            self._cancel_services()
            await within(_SECONDS_TO_LEAVE, self._leave())
        finally:
            await self._close()

    def _start_services(self) -> None:
        config, pool, executor = self._config, self._pool, self.executor
        settings = config.settings
        releaser = SequenceReleaser(
            self.id, settings, pool, self._job_pool, executor, self._dispatcher.under_way
        )
        for name, service in config.services.items():
            self._serve(name, service)
        self._serve("the exchange", self._dispatcher.run)
        self._serve("the poll", self._dispatcher.poll, self._recheck["poll"])
        self._serve("the check for lost claims", self._reconciler.stop_lost, self._recheck["lost"])
        self._serve(
            "the check for strays", self._reconciler.release_strays, self._recheck["strays"]
        )
        self._serve(
            "the release of sequences", releaser.release_stopped_heads, self._recheck["heads"]
        )
        self._serve("the sweeper", self._sweeper.sweep, self._recheck["sweep"])
        self._serve("the check for stalls", self._stall_watcher.watch)
        self._serve("the publication of workers", partial(self._publisher.review, pool, self.id))
        self._serve("the resolution of jobs", self._resolver.resolve)
        if config.is_guest:
            self._serve("the rescuer", rescue_as_guest(self.id, config, pool, executor))
        else:
            self._start_shared_services()
        self._serve("the record of activity", executor.chart_recorder.record)
        if settings.notify:
            self._serve("the listener", self._notifier.listen)
            self._serve("the listener's probe", self._notifier.probe)

    def _start_shared_services(self) -> None:
        """Those that a node runs on behalf of all nodes."""
        config, leader = self._config, self.leader
        poll = config.settings.poll
        cron = Cron(self.id, config.cron_entries, self._job_pool, config.enqueuer, poll)
        self._serve("cron", cron.fire_due)
        self._serve("the election", leader.elect)
        for name, service in leader_services(
            self.id, config, self._connector, self._pool, self.executor, leader
        ).items():
            self._serve(name, *leader.while_leading(service))

    def _serve(self, name: str, service: Service, waker: Waker | None = None) -> None:
        self._services.start(supervise(name, service, waker), name)

    def _on_control(self) -> None:
        """Handle the notification that an operator has cancelled a job or changed a queue."""
        self._recheck["lost"].wake()
        self._recheck["heads"].wake()
        self._recheck["poll"].wake()

    def _recheck_all(self) -> None:
        self._sweeper.doubt_wakeups()
        self._reconciler.doubt_exchange()
        for waker in self._recheck.values():
            waker.wake()

    async def _flush(self) -> None:
        await self.drain()
        await self._reconciler.release_strays()
        async with self.executor.dead_letters.rescue_under_way:
            await self.executor.dead_letters.announced()

    def _cancel_services(self) -> None:
        self._heartbeat.stop()
        self._exchange_connection.abort()
        self._listening_connection.abort()
        for tasks in (self._services, self._finish_retrier.tasks, self.executor.dead_letters.tasks):
            tasks.cancel()

    async def _leave(self) -> None:
        # Wait for the election service to stop first, or this node could be elected again.
        await wait_for_tasks(self._services)
        await self._pool.run(nodes.leave(self.id))
        await self.executor.chart_recorder.record()

    async def _close(self) -> None:
        self._cancel_services()
        await wait_for_tasks(
            [attempt.task for attempt in self.executor.in_slots], _SECONDS_TO_CLOSE
        )
        pools = (self._pool, self._job_pool, self.executor.transactions)
        await asyncio.gather(*(pool.close() for pool in pools))
        await wait_for_tasks(self._services | self._finish_retrier.tasks, _SECONDS_TO_CLOSE)
        await self._exchange_connection.close()
        await self._listening_connection.close()
