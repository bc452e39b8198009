"""The transaction of `job.session()` or `job.atomic()`, on a connection of the application's."""

import asyncio
import contextvars
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import psycopg

from stepwell.errors import DatabaseUnavailable, InvalidInput, StepwellError
from stepwell.queue.db import connection
from stepwell.queue.db.connector import summary
from stepwell.queue.db.statement import Statement, nothing, scalar
from stepwell.queue.lifecycle.finish import Finished, Outcome, finish_in_transaction
from stepwell.runtime.concurrency import threads
from stepwell.runtime.concurrency.tasks import wait_for_tasks
from stepwell.runtime.concurrency.threads import Ending
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.transactions import blame, control
from stepwell.runtime.transactions.job_transaction import JobTransaction, Method
from stepwell.runtime.transactions.orm import drivers, fitness
from stepwell.runtime.transactions.orm.checkout import Checkout
from stepwell.runtime.transactions.orm.connection import OrmConnection
from stepwell.runtime.transactions.pool import FitEngine, TransactionPools

T = TypeVar("T")

_REFUSES_WRITES = Statement(
    "select pg_is_in_recovery() or current_setting('default_transaction_read_only')::bool",
    {},
    scalar,
)


class OrmTransaction(JobTransaction):
    _fit: FitEngine

    def __init__(
        self,
        pools: TransactionPools,
        method: Method,
        source: object,
        conn: OrmConnection,
        node: Runner,
    ) -> None:
        super().__init__(pools, method, source)
        self._conn = conn
        self._node = node
        self._checkout: Checkout | None = None
        self._driver: Any = None
        self._failed_to_connect = False
        self._thread: threads.WorkerThread | None = None
        self._context = contextvars.Context()
        conn.on_error = self._note

    @property
    def is_troubled(self) -> bool:
        return bool(self.trouble.outage or self.trouble.error)

    def handle_sync(self) -> Any:
        """The worker's thread is held until the end, since an ORM keeps state for each thread."""
        thread = threads.current()
        if self._method == "atomic" and self._thread not in (None, thread):
            raise InvalidInput("atomic() has begun the job's transaction on another thread")
        if self._handle is not None:
            return self._handle
        self._context = contextvars.copy_context()
        beginning = partial(asyncio.run_coroutine_threadsafe, loop=self._pools.loop)
        if thread is None or self._thread is not None:
            return beginning(self.handle()).result()
        thread.hold()
        self._thread = thread
        try:
            return thread.serve_until(beginning(self.handle()))
        except BaseException:
            self._thread = None
            thread.release()
            raise

    async def flush(self) -> None:
        if (checkout := self._checkout) is None:
            return
        if self._conn.take_back():
            raise control.still_running()
        if self.trouble.lost and self.trouble.raised is not None:
            raise self.trouble.raised
        if self._conn.driver is None:
            raise control.closed_by_worker()
        try:
            await checkout.call(self._conn.flush)
        except Exception as error:
            self._raise_if_aborted(error)
            raise

    async def end(self, outcome: Outcome | None) -> Finished | None:
        self._over = True
        if (checkout := self._checkout) is None:
            return None
        committed, seconds = False, control.deadline(outcome)
        try:
            if self._conn.take_back():
                checkout.interrupt()
            if outcome is None:
                return None
            committed, finished = await checkout.call(partial(self._commit, outcome), seconds)
            return finished
        except DatabaseUnavailable as error:
            self.trouble.error, self.trouble.lost = psycopg.OperationalError(str(error)), True
            raise
        finally:
            await self._give_back(checkout, seconds, committed=committed)

    def abandon(self) -> None:
        self._over = True
        if self._checkout is not None:
            self._conn.take_back()
            self._checkout.interrupt()

    async def _begin(self) -> Any:
        engine, fit_engines = self._conn.engine, self._pools.fit_engines
        if engine not in fit_engines:
            checkout = await self._check_out()
            try:
                fit_engines[engine] = await fitness.examine(
                    self._conn.description,
                    self._pools.schema,
                    partial(self._run_before_work, checkout),
                    self._node,
                )
            finally:
                await checkout.roll_back()
                await asyncio.wait([checkout.close()])
        self._fit = fit_engines[engine]
        self._checkout = await self._check_out()
        return self._conn.handle()

    async def _check_out(self) -> Checkout:
        await self._pool.take_place()
        checkout = Checkout(self._conn, self._pools, self._pool, self._start_on_thread)
        try:
            self._require_wanted()
            await self._connect(checkout)
            self._driver = self._conn.driver
            self._pool.note_backend(drivers.backend_pid(self._driver))
            # A transaction that only the engine has made read-only can still finish its job.
            for_reading = await self._before_work(checkout, self._mark)
            if for_reading and await self._run_before_work(checkout, _REFUSES_WRITES):
                raise DatabaseUnavailable("PostgreSQL is read-only")
            self._require_wanted()
        except BaseException as error:
            # Closed in mid-transaction, so that a pooler drops a read-only session too.
            closing = checkout.interrupt()
            if isinstance(error, Exception):
                await asyncio.wait([closing])
            raise
        return checkout

    async def _connect(self, checkout: Checkout) -> None:
        """Take a failure for an outage, unless the node connects between two of them."""
        try:
            await checkout.call(self._conn.begin)
        except StepwellError:
            raise
        except Exception as error:
            failed_before, self._failed_to_connect = self._failed_to_connect, False
            await (await self._pool.connector.connect(psycopg.AsyncConnection)).close()
            if failed_before:
                raise
            self._failed_to_connect = True
            cause = summary(drivers.innermost(error))
            raise DatabaseUnavailable(f"{self._conn.description} cannot connect: {cause}") from None
        self._failed_to_connect = False

    async def _run_before_work(self, checkout: Checkout, statement: Statement[T]) -> T:
        return await self._before_work(checkout, partial(self._execute, statement))

    async def _before_work(self, checkout: Checkout, function: Callable[[], T]) -> T:
        try:
            return await checkout.call(function, connection.DEADLINE)
        except Exception as error:
            if drivers.is_closed(self._driver):  # It may have been ended while it was idle.
                cause = summary(drivers.innermost(error))
                raise DatabaseUnavailable(f"lost the connection to PostgreSQL: {cause}") from None
            raise

    def _mark(self) -> bool:
        """Return whether the transaction is read-only."""
        *settings, question = (sql.replace("%", "%%") for sql in control.marks(self._pool.name))
        for sql in settings if drivers.is_asyncpg(self._driver) else [";".join(settings)]:
            self._execute(Statement(sql, {}, nothing))
        return bool(self._execute(Statement(question, {}, scalar)) == "on")

    def _commit(self, outcome: Outcome) -> tuple[bool, Finished]:
        """Return whether the transaction has committed, and the database's answer."""
        try:
            if self._execute(control.take_over(self._fit.finishing_role)):
                # The job must be finished before the ORM's callbacks run, or they could run twice.
                for sql in ("commit and chain", "set transaction read write"):
                    self._execute(Statement(sql, {}, nothing))
                self._mark()
                self._execute(control.take_over(self._fit.finishing_role))
            finished = self._execute(finish_in_transaction(outcome, self._pools.notify))
            if finished.verdict(outcome) in ("lost", "cancelled"):
                return False, finished
            self._conn.commit()
        except Exception as error:
            self._raise_if_aborted(error)
            self._note(error)
            self.trouble.at_commit = True
            raise drivers.innermost(error) from None
        return True, finished

    async def _give_back(self, checkout: Checkout, seconds: float, *, committed: bool) -> None:
        try:
            if not committed:
                await checkout.roll_back()
        finally:
            closing = checkout.close()
            if (thread := self._thread) is not None:
                closing.add_done_callback(lambda _: thread.release())
        await wait_for_tasks([closing], seconds)
        self.callback_error = checkout.callback_error

    def _execute(self, statement: Statement[T]) -> T:
        return self._conn.execute(self._pools.schema, statement)

    def _start_on_thread(self, function: Callable[[], object]) -> asyncio.Future[Ending[object]]:
        return threads.start(partial(self._context.copy().run, function), self._thread)

    def _note(self, error: BaseException) -> None:
        """Keep the database's latest error, unless it only follows from an earlier event."""
        cause, trouble = drivers.innermost(error), self.trouble
        ended = self._checkout is None or self._checkout.closing is not None
        if ended or trouble.lost or blame.follows_an_error(cause):
            return
        if connection.sqlstate_of(cause) == "3B001" and "sa_savepoint_" in str(cause):
            trouble.misuse = control.ended_by_worker()  # The session's own savepoint is gone.
        trouble.lost = drivers.is_closed(self._driver)
        if trouble.lost or connection.sqlstate_of(cause):
            trouble.error, trouble.raised = drivers.as_psycopg(cause), cause
        if trouble.lost and self._conn.idle.seconds >= self._fit.idle_limit:
            trouble.error = psycopg.errors.IdleInTransactionSessionTimeout(
                "the job's transaction was idle for longer than "
                f"idle_in_transaction_session_timeout, {self._fit.idle_limit:g} s"
            )

    def _raise_if_aborted(self, error: Exception) -> None:
        if blame.follows_an_error(drivers.innermost(error)):
            raise control.aborted(self._conn.savepoint) from self.trouble.raised
