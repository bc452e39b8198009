"""The app: where workers are defined, jobs enqueued and nodes started."""

from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import (
    _AsyncGeneratorContextManager,
    _GeneratorContextManager,
    asynccontextmanager,
)
from io import IOBase
from itertools import count, cycle
from typing import IO, Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, Unpack, overload
from zoneinfo import ZoneInfo

from stepwell.errors import ConfigError
from stepwell.queue import checks
from stepwell.queue.checks import Duration
from stepwell.queue.cron.cron_entries import Missed
from stepwell.queue.db import migrator
from stepwell.queue.db.connector import password_function
from stepwell.queue.db.migration import Migration, bundled
from stepwell.queue.db.statement import Schema
from stepwell.queue.encryption.keyring import Keyring
from stepwell.queue.jobs.new_job import JobRef, NewJob
from stepwell.queue.lifecycle.enqueue import spec_of
from stepwell.queue.storage.prune import Retention
from stepwell.runtime.chunks.worker import ChunkDecorator, ChunkWorker
from stepwell.runtime.client.encryption import Encryption
from stepwell.runtime.client.jobs import Jobs
from stepwell.runtime.client.middleware import AroundEnqueue
from stepwell.runtime.client.queues import Queues
from stepwell.runtime.client.rates import Rates
from stepwell.runtime.client.schedules import Schedules
from stepwell.runtime.client.sequences import Sequences
from stepwell.runtime.client.signals import Signals
from stepwell.runtime.client.workflows import Workflows
from stepwell.runtime.connections.address import Address
from stepwell.runtime.connections.caller import AsyncConn, SyncConn, follow, follow_sync
from stepwell.runtime.connections.database import Database
from stepwell.runtime.connections.framework.source import DatabaseSource
from stepwell.runtime.core import AppCore
from stepwell.runtime.hooks import AroundRun, OnDiscard
from stepwell.runtime.job import Job
from stepwell.runtime.maintenance.cron import entry_of
from stepwell.runtime.node.node import Node
from stepwell.runtime.resources.resource import Resource
from stepwell.runtime.settings import NodeSettings, Queue, queues_from
from stepwell.runtime.worker import Worker, WorkerOptions

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
# Iterators that no generator function is declared to return, so they are a resource's value.
V = TypeVar("V", bound="IO[Any] | IOBase | count[Any] | cycle[Any]")
E = TypeVar("E", bound=AroundEnqueue)
M = TypeVar("M", bound=AroundRun)
H = TypeVar("H", bound=OnDiscard)


class WorkerDecorator(Protocol):
    """The decorator that `app.worker(...)` returns."""

    def __call__(self, function: Callable[Concatenate[Job, P], R], /) -> Worker[P, R]: ...


class App:
    """A client of one stepwell schema, and the workers that its nodes run.

    Constructing an app opens no connection.

    Args:
        url: PostgreSQL's URL; by default STEPWELL_DATABASE_URL, then DATABASE_URL. A framework
            passes a `DatabaseSource` instead.
        password: A plain function that is called for each new connection, for a password or token
            that rotates. It takes the place of any password in the URL.
        schema: The PostgreSQL schema that holds the tables.
        embedded: With no URL, start and migrate a private server in `.stepwell/`.
        queues: How many jobs of each queue a node runs at once; 10 for a queue that is not listed.
        imports: Modules that a node imports for their workers.
        lease: How long a silent node keeps its jobs. A shorter lease rescues jobs sooner, but is
            more likely to mistake a paused node for a dead one.
        poll: The longest that new work goes unnoticed without a notification. Each poll is one
            round trip.
        grace: How long a stopping node waits for its jobs to end before it releases them.
        stall_limit: A node whose event loop is blocked for this long exits the process.
        notify: Whether to send and listen for notifications. Sending takes a server-wide lock
            at commit.
        listen_url: A direct URL that is used only to listen, for when `url` points to a pooler; by
            default STEPWELL_LISTEN_URL.
        pool: The most connections that a process's client calls use, async and blocking together.
        transaction_pool: The most `job.transaction()` calls open at once on a node.
            `transaction_sync()` has a separate pool of the same size.
        retention: How long ended jobs are kept. A starting node stores it for the whole schema.
        encryption_keys: The keys for workers with `encrypted=True`. The first key encrypts, and
            every key can decrypt. By default STEPWELL_ENCRYPTION_KEYS.
        unique_secret: Hides the unique keys of encrypted jobs; by default STEPWELL_UNIQUE_SECRET.
    """

    def __init__(
        self,
        url: str | DatabaseSource | None = None,
        *,
        password: Callable[[], str] | None = None,
        schema: str = "stepwell",
        embedded: bool = False,
        queues: Mapping[str, int | Queue] | None = None,
        imports: Collection[str] = (),
        lease: Duration = 15,
        poll: Duration = 1,
        grace: Duration = 20,
        stall_limit: Duration = 600,
        notify: bool = True,
        listen_url: str | None = None,
        pool: int = 5,
        transaction_pool: int = 10,
        retention: Retention | None = None,
        encryption_keys: Sequence[str | bytes] | None = None,
        unique_secret: str | None = None,
    ) -> None:
        settings = NodeSettings(
            lease=checks.seconds("lease", lease),
            poll=checks.seconds("poll", poll, zero=False),
            grace=checks.seconds("grace", grace),
            stall_limit=checks.seconds("stall_limit", stall_limit, zero=False),
            notify=bool(notify),
            listen_url=listen_url,
            transaction_pool=checks.integer("transaction_pool", transaction_pool, 1),
            retention=retention,
        )
        modules = checks.names("imports", imports, most=10_000)
        database = Database(
            Address(url, embedded),
            Schema(schema),
            checks.integer("pool", pool, 1),
            settings,
            password_function(password),
        )
        keyring = Keyring(encryption_keys, unique_secret)
        self._core = core = AppCore(database, keyring, queues_from(queues or {}), modules)
        self._database = database
        self._enqueuer = core.enqueuer
        self.encryption = Encryption(database, keyring)
        self.jobs = Jobs(database, settings.notify)
        self.queues = Queues(database, settings.notify)
        self.rates = Rates(database)
        self.signals = Signals(database, settings.notify, keyring)
        self.workflows = Workflows(database, core.enqueuer)
        self.schedules = Schedules(
            database, core.enqueuer, core.registry.check_scheduled, core.cron_entries
        )
        self.sequences = Sequences(database, settings.notify)

    @property
    def url(self) -> str:
        """The database's URL, for connections of your own.

        If the app uses an embedded server, reading this property starts the server.
        """
        address = self._database.address
        url = address.resolve()
        if address.server is not None:
            self._database.checked_sync()
        return url

    @overload
    def worker(self, function: Callable[Concatenate[Job, P], R], /) -> Worker[P, R]: ...
    @overload
    def worker(self, /, **options: Unpack[WorkerOptions]) -> WorkerDecorator: ...
    def worker(self, function: Any = None, /, **options: Unpack[WorkerOptions]) -> Any:
        """Register a function, async or plain, whose first parameter is the `Job`."""

        def register(function: Callable[Concatenate[Job, P], R]) -> Worker[P, R]:
            worker = Worker(function, self._enqueuer, options)
            self._core.registry.add(worker)
            return worker

        return register if function is None else register(function)

    def chunk_worker(
        self,
        item_type: Callable[P, T],
        /,
        *,
        size: int,
        wait: Duration = 1,
        **options: Unpack[WorkerOptions],
    ) -> ChunkDecorator[P, T]:
        """Register a function, async or plain, that is given a list of up to `size` jobs.

        The function returns None, or a list with one outcome for each job. An outcome is anything
        that an ordinary worker may return, or an exception.

        Args:
            item_type: The class of one job's arguments, such as a dataclass.
            wait: How long a node holds a job while it waits for more jobs to fill the chunk.
        """

        def register(function: Callable[..., Any]) -> ChunkWorker[P]:
            worker = ChunkWorker(function, self._enqueuer, options, item_type, size, wait)
            self._core.registry.add(worker)
            return worker

        return register

    def cron(
        self,
        expression: str,
        job: NewJob,
        *,
        name: str | None = None,
        zone: str | ZoneInfo = "UTC",
        missed: Missed = "latest",
        backfill: int | None = None,
        tolerance: Duration = 15,
    ) -> None:
        """Enqueue `job` once at each tick of a cron expression, however many nodes run this app.

        Args:
            name: The name that the entry is stored under; the worker's name by default.
            zone: The time zone that the expression is read in.
            missed: What to do about ticks that passed while no node ran. "latest" enqueues one job
                for the latest tick. "backfill" enqueues one for each of the last `backfill` ticks.
                "skip" enqueues none, unless the latest tick is within `tolerance`.
        """
        entry = entry_of(
            expression, job, name, zone, missed, backfill, tolerance, self._core.registry
        )
        if self._core.cron_entries.setdefault(entry.name, entry) is not entry:
            raise ConfigError(
                f'there is already a cron entry "{entry.name}": give this one a name='
            )
        # Checked when a node starts: a job that cannot be encrypted would miss every tick.
        self._core.registry.checks.append(lambda: spec_of(job, trace=None))

    @overload
    def resource(self, function: Callable[[], V], /) -> Resource[V]: ...
    @overload
    def resource(self, function: Callable[[], AsyncIterator[T]], /) -> Resource[T]: ...
    @overload
    def resource(self, function: Callable[[], Iterator[T]], /) -> Resource[T]: ...
    @overload
    def resource(
        self, function: Callable[[], _AsyncGeneratorContextManager[T]], /
    ) -> Resource[T]: ...
    @overload
    def resource(self, function: Callable[[], _GeneratorContextManager[T]], /) -> Resource[T]: ...
    @overload
    def resource(self, function: Callable[[], Coroutine[Any, Any, T]], /) -> Resource[T]: ...
    @overload
    def resource(self, function: Callable[[], T], /) -> Resource[T]: ...
    def resource(self, function: Callable[[], object], /) -> Resource[Any]:
        """Register a generator, async or plain, that opens something, yields it and closes it.

        Each process runs it up to the `yield` before its first job, and to the end after its last.
        A function that has nothing to close may return the value instead.
        """
        return self._core.resources.add(function)

    def around_enqueue(self, middleware: E) -> E:
        """Register a generator that is given each list of new jobs, and may yield changed ones."""
        self._core.middleware.add(middleware)
        return middleware

    def around_run(self, middleware: M) -> M:
        """Register `async def middleware(job, call_next)`, which wraps every attempt."""
        self._core.hooks.add_around_run(middleware)
        return middleware

    def on_discard(self, hook: H) -> H:
        """Register a function that is given the `JobInfo` of each job that a node discards.

        The hook is called at most once for a discard, after the commit. For work that must survive
        a crash, use the `follow_up` option.
        """
        self._core.hooks.add_on_discard(hook)
        return hook

    async def enqueue(self, job: NewJob, *, conn: AsyncConn | None = None) -> JobRef:
        """Enqueue a job and commit it.

        With `conn`, the job joins that connection's transaction instead, which is left open.
        """
        return (await self._enqueuer.enqueue([job], conn))[0]

    async def enqueue_many(
        self, jobs: Iterable[NewJob], *, conn: AsyncConn | None = None
    ) -> list[JobRef]:
        """Enqueue all the jobs or none. The refs are in the same order."""
        return await self._enqueuer.enqueue(jobs, conn)

    def enqueue_sync(self, job: NewJob, *, conn: SyncConn | None = None) -> JobRef:
        """The blocking form of `enqueue`."""
        return self._enqueuer.enqueue_sync([job], conn)[0]

    def enqueue_many_sync(
        self, jobs: Iterable[NewJob], *, conn: SyncConn | None = None
    ) -> list[JobRef]:
        """The blocking form of `enqueue_many`."""
        return self._enqueuer.enqueue_sync(jobs, conn)

    async def migrate(self, *, conn: AsyncConn | None = None) -> list[Migration]:
        """Bring the schema up to date, and return the migrations that this call applied.

        With `conn`, the migrations join that connection's transaction, which is left open.
        """
        if (conn := await self._database.joined(conn)) is None:
            return await self._database.migrate()
        schema = self._database.schema
        return await follow(conn, schema, migrator.apply(schema, bundled()))

    def migrate_sync(self, *, conn: SyncConn | None = None) -> list[Migration]:
        """The blocking form of `migrate`."""
        if (conn := self._database.joined_sync(conn)) is None:
            return self._database.block_on(self._database.migrate())
        schema = self._database.schema
        return follow_sync(conn, schema, migrator.apply(schema, bundled()))

    def migration_sql(self) -> str:
        """Return one SQL statement that applies whichever migrations a database lacks."""
        return migrator.script(self._database.schema, bundled())

    async def __aenter__(self) -> Self:
        await self._database.open()
        try:
            await self._core.resources.enter()
        except BaseException:
            await self._database.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        try:
            await self._core.resources.leave()
        finally:
            await self._database.close()

    def __enter__(self) -> Self:
        """Keep the resources open during the block, in a program that has no event loop."""
        self._core.resources.enter_sync()
        return self

    def __exit__(self, *exception: object) -> None:
        self._core.resources.leave_sync()

    @asynccontextmanager
    async def running(self, queues: Collection[str] | None = None) -> AsyncIterator[Node]:
        """Run a node for the length of the block, on every queue or only on `queues`."""
        self._database.refuse_in_test_transaction("a node")
        async with self._core.running(self._core.node_config(queues)) as node:
            yield node


def core_of(app: App) -> AppCore:
    """Return the internal parts of an app, for stepwell's other layers."""
    return app._core
