"""A node: one process's share of the work, from start to graceful stop."""

import asyncio
import logging
from contextlib import AsyncExitStack
from functools import partial

from tenacity import AsyncRetrying, retry_if_exception, wait_random

from stepwell.errors import SchemaError
from stepwell.queue.db.connection import is_transient
from stepwell.runtime.concurrency import forks
from stepwell.runtime.concurrency.tasks import first
from stepwell.runtime.isolation.isolated_attempt import IsolatedAttempt
from stepwell.runtime.isolation.process_pool import ProcessPool
from stepwell.runtime.maintenance.cron import refuse_taken_names
from stepwell.runtime.node.config import NodeConfig
from stepwell.runtime.node.health import Health
from stepwell.runtime.node.publisher import Publisher
from stepwell.runtime.node.quota import Quota
from stepwell.runtime.node.registration import Registration
from stepwell.runtime.resources.source import Holder

logger = logging.getLogger("stepwell")

_CHECK_QUOTA_EVERY = 0.25


class Node:
    """A running node, as yielded by `app.running()`.

    If the node loses its lease, it drops its jobs and registers again.
    """

    def __init__(self, config: NodeConfig) -> None:
        self.name = config.name
        self.queues = dict(config.limits)
        self._config = config
        self._publisher = Publisher(config.registry, config.settings.lease)
        self._processes = ProcessPool(config, config.name)
        self._quota: Quota | None = None
        self._registration: Registration | None = None
        self._life: asyncio.Task[None] | None = None
        self._stopping = asyncio.Event()
        self._grace_ended = asyncio.Event()
        self._lease_lost = asyncio.Event()
        self._failure: SchemaError | None = None
        self._holder: Holder | None = None
        self._was_asked_to_stop = False

    @property
    def is_leader(self) -> bool:
        """Whether this node is the leader, which rescues, prunes and vacuums for all nodes."""
        return self._registration is not None and self._registration.leader.leading

    def health(self) -> Health:
        """Report whether the node is doing its work. Safe in any thread, and never blocks."""
        if (registration := self._registration) is not None:
            health = registration.health()
            if self._holder is not None and (failure := self._holder.failure) is not None:
                health.problems["resources"] = f"the node takes no jobs, since {failure}"
            return health
        if self._life is None or self._life.done():
            problem = {"running": "the node is not running"}
        elif self._stopping.is_set():
            problem = {"draining": "the node is releasing its jobs"}
        else:
            problem = {"lease": "the lease was lost, and the node is registering afresh"}
        return Health(self.name, problem, {})

    def request_stop(self) -> None:
        """Begin a graceful stop. A second request ends the grace period."""
        if self._was_asked_to_stop:  # A stop that the node began by itself is no first request.
            self._grace_ended.set()
        self._was_asked_to_stop = True
        self._begin_stop()

    async def stop(self) -> None:
        """Stop gracefully, and wait until stopped. Cancelling the wait ends the grace period."""
        self._was_asked_to_stop = True
        self._begin_stop()
        try:
            await self.stopped()
        except asyncio.CancelledError:
            self._grace_ended.set()
            await self.stopped()
            raise

    async def stopped(self) -> None:
        """Wait until the node has stopped.

        Raises `SchemaError` if it stopped because a migration made the schema too new for it.
        """
        if self._life is not None:
            await asyncio.shield(self._life)

    async def start(self) -> None:
        """Register the node and start its services. `app.running()` calls this for you."""
        async with AsyncExitStack() as stack:
            stack.enter_context(forks.guarded())
            # The node's jobs can outlast an `app.running()` block that is cancelled twice.
            held = self._config.resources.held(on_reopen=self._look_for_jobs)
            self._holder = await stack.enter_async_context(held)
            stack.push_async_callback(self._processes.end_all)
            await self._processes.check(self.queues)
            await refuse_taken_names(self._config.database, self._config.cron_entries)
            await self._register()
            self._life = asyncio.create_task(self._live(stack.pop_all()), name="stepwell node")

    def _lacks_a_resource(self) -> bool:
        return self._holder is not None and self._holder.failure is not None

    def _look_for_jobs(self) -> None:
        if self._registration is not None:
            self._registration.hint(self.queues)

    def _fail(self, failure: SchemaError) -> None:
        if self._failure is None:
            logger.error("node %s is stopping: %s", self.name, failure)
            self._failure = failure
            self._begin_stop()

    def _begin_stop(self) -> None:
        self._stopping.set()
        if self._registration is not None:
            # Drain at once, or the jobs of a claim that is under way would still start.
            self._registration.executor.draining = True

    def _is_past_quota(self) -> bool:
        """Check the quota, and take no more jobs if it is passed."""
        if (quota := self._quota) is None:
            return False
        quota.check(self._processes.pids())
        if quota.passed and self._registration is not None:
            self._registration.executor.draining = True
        return quota.passed is not None

    def _admits(self) -> bool:
        if self._is_past_quota():
            return False
        if self._quota is not None:
            self._quota.started += 1
        return True

    async def _register(self) -> None:
        lease_lost = asyncio.Event()

        def on_end(failure: SchemaError | None) -> None:
            if failure is None:
                lease_lost.set()
            else:
                self._fail(failure)

        connector = await self._config.database.checked()
        registration = Registration(self._config, connector, on_end, self._publisher)
        registration.executor.isolated_attempt = partial(IsolatedAttempt, self._processes)
        registration.executor.admit = self._admits
        registration.executor.is_paused = self._lacks_a_resource
        registration.executor.draining = self._failure is not None
        await registration.start()
        self._registration, self._lease_lost = registration, lease_lost

    async def _live(self, held: AsyncExitStack) -> None:
        async with held:
            await self._serve()

    async def _serve(self) -> None:
        while (registration := self._registration) is not None:
            try:
                retired = self._retired(registration)
                await first(self._stopping.wait(), self._lease_lost.wait(), retired)
                if self._lease_lost.is_set():
                    logger.warning("node %s lost its lease, and drops its jobs", self.name)
                else:
                    grace = asyncio.sleep(self._config.settings.grace)
                    await first(registration.drain(), grace, self._grace_ended.wait())
            finally:
                self._registration = None
                await registration.stop()
                await self._processes.end_all()
            if not (self._stopping.is_set() or self._is_past_quota()):
                await first(self._register_again(), self._stopping.wait())
        if self._failure is not None:
            raise self._failure

    async def _retired(self, registration: Registration) -> None:
        """Return once the node has passed its quota and its jobs have ended.

        The grace period does not apply, or a job that takes longer would never get to its end.
        """
        if self._quota is None:
            await asyncio.Event().wait()
            return
        while not self._is_past_quota():
            await asyncio.sleep(_CHECK_QUOTA_EVERY)
        logger.info("node %s %s, and stops after its last job", self.name, self._quota.passed)
        await registration.drain()

    async def _register_again(self) -> None:
        retrying = AsyncRetrying(
            retry=retry_if_exception(is_transient),
            wait=wait_random(0.2, 1),
            # A cancellation can come back from psycopg as a transient error.
            stop=lambda _: self._stopping.is_set(),
            retry_error_callback=lambda _: None,
        )
        await retrying(self._register)


def set_quota(node: Node, quota: Quota) -> None:
    """Have a node stop once it passes `quota`. Call this before the started node's loop turns."""
    node._quota = quota
