"""A job's own transaction, which begins and ends on the node's event loop."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from psycopg import sql
from psycopg.pq import TransactionStatus

from stepwell.errors import ClaimLost, DatabaseUnavailable, InvalidInput
from stepwell.queue.db import connection
from stepwell.queue.db.connection import Connection, Deadline
from stepwell.queue.lifecycle.finish import Finished, Outcome, finish_in_transaction
from stepwell.runtime.concurrency.tasks import wait_for_tasks
from stepwell.runtime.transactions import blame, pool
from stepwell.runtime.transactions.loan import AsyncLoan, BlockingLoan, detach
from stepwell.runtime.transactions.pool import RESET, TransactionPools

logger = logging.getLogger("stepwell")

L = TypeVar("L", AsyncLoan, BlockingLoan)

# The deadline is long because a job's commit waits for other transactions' locks, as its own writes
# would.
_COMMIT_DEADLINE = 60
_SECONDS_BETWEEN_TRIES = 0.5

# None of these takes a snapshot, so the worker may still choose its isolation level. Behind a
# pooler, only the name lets the rescuer find the session. The mark shows that the transaction at
# the end is still this one.
_BEGIN = sql.SQL("""
begin; show transaction_read_only; set local application_name = {}; set local stepwell.mark = 'on'
""")

# The worker's role may have no rights on our tables, and its timeouts are meant for its own
# statements. Its other settings stay until the commit, for deferred triggers.
_TAKE_OVER = f"""
select current_setting('transaction_read_only') = 'on' and pg_current_xact_id_if_assigned() is null,
    current_setting('stepwell.mark', true) = 'on',
    set_config('session_authorization', null, true), set_config('role', null, true),
    set_config('client_encoding', 'UTF8', true), set_config('lock_timeout', '0', true),
    set_config('statement_timeout', '{_COMMIT_DEADLINE - 5}s', true)
"""


class OwnTransaction:
    """A job's transaction, at the isolation level that the database or the worker has chosen."""

    def __init__(self, pools: TransactionPools) -> None:
        self._pools = pools
        self._pool = pools.for_tasks
        self._session: Connection | None = None
        self._loan: AsyncLoan | BlockingLoan | None = None
        self._beginning = asyncio.Lock()
        self._over = False
        self._breaking: asyncio.Task[None] | None = None
        self.trouble = blame.Trouble()

    @property
    def is_troubled(self) -> bool:
        """Whether the database may have had a part in the worker's failure."""
        return bool(self.trouble.outage or (self._loan is not None and self._loan.error))

    async def connection(self) -> Connection:
        return await self._lend(AsyncLoan)

    def connection_sync(self) -> psycopg.Connection[Any]:
        if isinstance(self._loan, BlockingLoan):
            return self._loan
        return asyncio.run_coroutine_threadsafe(self._lend(BlockingLoan), self._pools.loop).result()

    async def end(self, outcome: Outcome | None) -> Finished | None:
        """Commit with `outcome` if the claim still holds. With no outcome, roll back.

        Returns None if nothing is stored of the outcome, as when the transaction was read-only.
        """
        self._over = True
        if (session := self._session) is None or (loan := self._loan) is None:
            return None
        trouble, clean = self.trouble, False
        trouble.error = loan.error
        closed_by_worker = loan.closed and not loan.broken
        if self._breaking is not None or loan.take_back():
            self.abandon()
            await wait_for_tasks([self._breaking] if self._breaking else [])
            if outcome is None:
                return None
            raise InvalidInput("the worker returned while its transaction was running a statement")
        self._session = self._loan = None
        try:
            if closed_by_worker and outcome is not None:
                raise InvalidInput("the worker closed the connection of the job's transaction")
            with Deadline(session, _COMMIT_DEADLINE if outcome else 5):
                try:
                    if outcome is None:
                        return None
                    clean, finished = await self._commit(session, outcome)
                    return finished
                finally:
                    clean = clean or await _roll_back(session)
        finally:
            trouble.error = next(iter(loan.farewell), trouble.error)
            trouble.lost = session.closed and not closed_by_worker
            self._pool.give_back(session, clean=clean)

    def abandon(self) -> None:
        """Free the locks of a worker, or a task of its own, that goes on after its attempt."""
        self._over = True
        if self._session is not None and self._loan is not None and self._breaking is None:
            self._loan.take_back()
            self._breaking = self._pools.loop.create_task(self._break(self._session))

    async def _break(self, session: Connection) -> None:
        try:
            with suppress(psycopg.Error):
                await _cancel_statement(session)
        finally:
            connection.abort(session)
            detach(session)
            self._pool.give_back(session, clean=False)

    async def _lend(self, kind: type[L]) -> L:
        async with self._beginning:
            if self._loan is None:
                self._pool = self._pools.for_tasks if kind is AsyncLoan else self._pools.for_threads
                self._session = await self._begin_through_outage()
                self._loan = kind(self._session.pgconn)
        if not isinstance(self._loan, kind):
            begun = "transaction_sync()" if kind is AsyncLoan else "transaction()"
            raise InvalidInput(f"this job has begun with {begun}, and must keep to it")
        return self._loan

    async def _begin_through_outage(self) -> Connection:
        failed_at = None
        while True:
            try:
                return await self._begin()
            except DatabaseUnavailable as error:
                if failed_at is None:
                    failed_at = time.monotonic()
                    logger.warning("a job's transaction is waiting for the database: %s", error)
                elif time.monotonic() - failed_at > pool.SECONDS_TO_WAIT:
                    self.trouble.outage = error
                    raise
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)

    async def _begin(self) -> Connection:
        self._require_wanted()
        session = await self._pool.borrow()
        try:
            name = session.info.get_parameters().get("application_name", "")
            with Deadline(session, connection.DEADLINE):
                cursor = await session.execute(_BEGIN.format(name))
            cursor.nextset()
            if await cursor.fetchall() == [("on",)]:
                # Closed in mid-transaction, so that a pooler drops the read-only session too.
                raise DatabaseUnavailable("PostgreSQL is read-only")
            self._require_wanted()
        except BaseException:
            self._pool.give_back(session, clean=False)
            raise
        return session

    async def _commit(self, session: Connection, outcome: Outcome) -> tuple[bool, Finished | None]:
        """Return whether the transaction has committed, and the database's answer."""
        self._require_intact(session)
        finished = None
        try:
            [(only_read, marked, *_)] = await (await session.execute(_TAKE_OVER)).fetchall()
            if not marked:
                raise InvalidInput(
                    "the worker ended the job's transaction itself, or reset all its settings: "
                    "leave that to stepwell"
                )
            if not only_read:
                statement = finish_in_transaction(outcome, self._pools.notify)
                finished = await connection.execute_on(session, self._pools.schema, statement)
                if finished.verdict(outcome) in ("lost", "cancelled"):
                    return False, finished
            # In one message, so that a pooler cannot hand the session on before it is reset.
            await session.execute(f"commit; {RESET}")
        except psycopg.Error as error:
            self.trouble.error, self.trouble.at_commit = error, True
            raise
        return True, finished

    def _require_intact(self, session: Connection) -> None:
        status, cause = session.info.transaction_status, self.trouble.error
        if session.closed and cause is not None:
            raise cause
        if status == TransactionStatus.INERROR:
            raise InvalidInput(
                "the job's transaction was aborted by an SQL error that the worker caught: "
                "put a statement that may fail inside conn.transaction(), a savepoint"
            ) from cause

    def _require_wanted(self) -> None:
        if self._over or self._pools.closed:
            raise ClaimLost("the attempt ended while it waited for a connection")


async def _cancel_statement(session: Connection) -> None:
    """A backend notices that its client has gone only once its statement has ended.

    It ignores a request that overtakes the statement, so the request is repeated until it answers.
    """
    for pause in (0.01, 0.05, 0.25, 1):
        await session.cancel_safe(timeout=2)
        await asyncio.sleep(pause)
        is_running = session.info.transaction_status == TransactionStatus.ACTIVE
        if not is_running or connection.has_input(session):
            return


async def _roll_back(session: Connection) -> bool:
    """Return whether the session is fit for another job."""
    try:
        await session.execute(f"rollback; {RESET}")
    except psycopg.Error:
        return False
    return True
