"""A node's life under one lease: its connections and its services, from start to stop."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from psycopg.conninfo import make_conninfo

from stepwell.errors import SchemaError
from stepwell.queue import nodes
from stepwell.queue.admin import job_admin
from stepwell.queue.storage import prune
from stepwell.runtime.concurrency.service import Alarm, Step, supervise
from stepwell.runtime.concurrency.tasks import Tasks, let_end, within
from stepwell.runtime.connections.job_transaction import TransactionPools
from stepwell.runtime.connections.pool import Line, Pool
from stepwell.runtime.dispatch.claim_reconciler import Auditor
from stepwell.runtime.dispatch.dispatcher import Exchanger
from stepwell.runtime.dispatch.finish_retrier import Stragglers
from stepwell.runtime.dispatch.notifier import Notifier
from stepwell.runtime.dispatch.sweeper import Sweeper
from stepwell.runtime.execution.executor import Executor
from stepwell.runtime.maintenance.cron import Cron
from stepwell.runtime.maintenance.leader import Leader
from stepwell.runtime.maintenance.leader_services import duties
from stepwell.runtime.maintenance.sequence_releaser import Sequencer
from stepwell.runtime.node.config import Plan
from stepwell.runtime.node.health import Health, examine
from stepwell.runtime.node.heartbeat import Heartbeat
from stepwell.telemetry.gauges import Board

logger = logging.getLogger("stepwell")

_SERVICE_CONNECTIONS = 3
_JOB_CONNECTIONS = 3
# With one each for claims, the heartbeat, listening and vacuuming.
OWN_CONNECTIONS = _SERVICE_CONNECTIONS + _JOB_CONNECTIONS + 4

# What a stop may take after the grace period, if the database does not answer.
_SECONDS_TO_FLUSH = 3
_SECONDS_TO_LEAVE = 2
_SECONDS_TO_CLOSE = 1


class Registration:
    def __init__(
        self, plan: Plan, conninfo: str, on_end: Callable[[SchemaError | None], None]
    ) -> None:
        self.id = secrets.randbits(63)
        self._plan = plan
        settings, schema = plan.settings, plan.database.schema
        conninfo, listen_conninfo = (
            make_conninfo(each, application_name=nodes.application_name(self.id))
            for each in (conninfo, settings.listen_conninfo() or conninfo)
        )
        self._conninfo = conninfo
        self._services = Tasks()
        self._pool = Pool(conninfo, schema, _SERVICE_CONNECTIONS, settings.deadline)
        self._job_pool = Pool(conninfo, schema, _JOB_CONNECTIONS, settings.deadline)
        self._hot_line = Line(conninfo, schema, settings.deadline)
        self._listening_line = Line(listen_conninfo, schema, settings.deadline)
        self._heartbeat = Heartbeat(self.id, conninfo, schema, settings, on_end)
        self._recheck = {name: Alarm() for name in ("poll", "lost", "turns", "strays", "sweep")}
        self.leader = Leader(self.id, settings, self._pool)
        self.executor = Executor(
            plan.name,
            plan.limits,
            plan.registry,
            self._pool,
            self._job_pool,
            plan.enqueuer,
            TransactionPools(conninfo, schema, settings.transaction_pool, settings.notify),
            on_settled=partial(plan.database.nudge, job_admin.ended),
        )
        self._stragglers = Stragglers(self._pool, settings.notify, self.executor.look)
        self._exchanger = Exchanger(
            self.id,
            settings,
            plan.registry,
            self._hot_line,
            self.executor,
            self._stragglers,
            self._heartbeat.has_lease,
            self._recheck_all,
        )
        self._auditor = Auditor(
            self.id, settings, self._pool, self.executor, self._exchanger.under_way
        )
        self._notifier = Notifier(
            self._listening_line,
            self._pool,
            settings,
            Board(schema.name, lambda: not self.executor.draining),
            self.executor.look,
            self._on_control,
        )

    def health(self) -> Health:
        return examine(
            self._plan.settings,
            self._heartbeat,
            self.executor,
            self._exchanger.exchanged_at,
            self._notifier.deafness,
        )

    async def start(self) -> None:
        plan = self._plan
        try:
            if plan.settings.retention is not None:
                await self._hot_line.run(prune.set_retention(plan.settings.retention))
            await self._hot_line.run(
                nodes.register(
                    self.id,
                    plan.name,
                    plan.limits,
                    plan.declared,
                    plan.registry.names,
                    plan.settings.lease,
                )
            )
        except BaseException:
            try:  # The registration may have committed all the same.
                await within(_SECONDS_TO_LEAVE, self._pool.run(nodes.leave(self.id)))
            finally:
                await self._close()
            raise
        self._heartbeat.start()
        plan.enqueuer.local_nodes.add(self)
        self._start_services()

    def hint(self, queues: Iterable[str]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self.executor.loop.call_soon_threadsafe(self.executor.look, queues)

    async def drain(self) -> None:
        """Take no more jobs, and wait for those that are held."""
        self.executor.draining = True
        async with self._exchanger.under_way:
            pass
        await self.executor.emptied()

    async def stop(self) -> None:
        """Release the jobs that are still held, and leave. Takes a few seconds at most."""
        self._plan.enqueuer.local_nodes.discard(self)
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
        plan, pool, executor = self._plan, self._pool, self.executor
        settings = plan.settings
        sweeper = Sweeper(pool, executor.producers.values(), self._exchanger.taker, settings)
        sequencer = Sequencer(self.id, settings, executor, self._exchanger.under_way)
        cron = Cron(self.id, plan.cron_entries, self._job_pool, plan.enqueuer, settings.poll)
        for name, step in plan.services.items():
            self._serve(name, step)
        self._serve("the exchange", self._exchanger.run)
        self._serve("the poll", self._exchanger.poll, self._recheck["poll"])
        self._serve("the check for lost claims", self._auditor.stop_lost, self._recheck["lost"])
        self._serve("the check for strays", self._auditor.release_strays, self._recheck["strays"])
        self._serve("the passing of turns", sequencer.pass_turns, self._recheck["turns"])
        self._serve("the sweeper", sweeper.sweep, self._recheck["sweep"])
        self._serve("cron", cron.fire_due)
        self._serve("the election", self.leader.elect)
        upkeep = duties(self.id, plan, self._conninfo, pool, executor, self.leader)
        for name, step in upkeep.items():
            self._serve(name, *self.leader.duty(step))
        self._serve("the record of activity", executor.chart_recorder.record)
        if settings.notify:
            self._serve("the listener", self._notifier.listen)
            self._serve("the listener's probe", self._notifier.probe)

    def _serve(self, name: str, step: Step, alarm: Alarm | None = None) -> None:
        self._services.start(supervise(name, step, alarm), name)

    def _on_control(self) -> None:
        """An operator has cancelled a job, or changed a queue."""
        self._recheck["lost"].ring()
        self._recheck["turns"].ring()
        self._recheck["poll"].ring()

    def _recheck_all(self) -> None:
        for alarm in self._recheck.values():
            alarm.ring()

    async def _flush(self) -> None:
        await self.drain()
        await self._auditor.release_strays()
        async with self.executor.dead_letters.rescue_under_way:
            await self.executor.dead_letters.announced()

    def _cancel_services(self) -> None:
        self._heartbeat.stop()
        self._hot_line.sever()
        self._listening_line.sever()
        for tasks in (self._services, self._stragglers.tasks, self.executor.dead_letters.tasks):
            tasks.cancel()

    async def _leave(self) -> None:
        # After the election has stopped, or it could win again.
        await let_end(self._services)
        await self._pool.run(nodes.leave(self.id))
        await self.executor.chart_recorder.record()

    async def _close(self) -> None:
        self._cancel_services()
        await let_end([attempt.task for attempt in self.executor.in_slots], _SECONDS_TO_CLOSE)
        pools = (self._pool, self._job_pool, self.executor.transactions)
        await asyncio.gather(*(pool.close() for pool in pools))
        await let_end(self._services | self._stragglers.tasks, _SECONDS_TO_CLOSE)
        await self._hot_line.close()
        await self._listening_line.close()
