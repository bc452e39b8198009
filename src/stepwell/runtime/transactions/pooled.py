"""The transaction of `job.transaction()`, on a connection from the node's own pool."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import psycopg
from psycopg.pq import TransactionStatus

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db import connection
from stepwell.queue.db.connection import Connection, Deadline
from stepwell.queue.lifecycle.finish import Finished, Outcome, finish_in_transaction
from stepwell.runtime.concurrency.tasks import wait_for_tasks
from stepwell.runtime.transactions import control
from stepwell.runtime.transactions.blame import Trouble
from stepwell.runtime.transactions.job_transaction import JobTransaction, Method
from stepwell.runtime.transactions.loan import AsyncLoan, BlockingLoan, Loan, detach
from stepwell.runtime.transactions.pool import RESET, TransactionPools


class PooledTransaction(JobTransaction):
    """A job's transaction, at the isolation level that the database or the worker has chosen."""

    def __init__(self, pools: TransactionPools, method: Method) -> None:
        super().__init__(pools, method)
        self._session: Connection | None = None
        self._loan: Loan | None = None
        self._breaking: asyncio.Task[None] | None = None

    @property
    def is_troubled(self) -> bool:
        return bool(self.trouble.outage or (self._loan is not None and self._loan.error))

    def _trouble_so_far(self) -> Trouble:
        if (loan := self._loan) is None:
            return self.trouble
        return replace(self.trouble, error=next(iter(loan.farewell), loan.error), lost=loan.broken)

    async def flush(self) -> None:
        """psycopg keeps no writes back."""

    async def end(self, outcome: Outcome | None) -> Finished | None:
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
            raise control.still_running()
        self._session = self._loan = None
        try:
            if closed_by_worker and outcome is not None:
                raise control.closed_by_worker()
            with Deadline(session, control.deadline(outcome)):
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

    async def _begin(self) -> Loan:
        session = await self._pool.borrow()
        try:
            with Deadline(session, connection.DEADLINE):
                cursor = await session.execute(";".join(["begin", *control.marks(self._pool.name)]))
            while cursor.nextset():
                pass
            if await cursor.fetchall() == [("on",)]:
                # Closed in mid-transaction, so that a pooler drops the read-only session too.
                raise DatabaseUnavailable("PostgreSQL is read-only")
            self._require_wanted()
        except BaseException:
            self._pool.give_back(session, clean=False)
            raise
        kind = AsyncLoan if self._method == "transaction" else BlockingLoan
        self._session, self._loan = session, kind(session.pgconn)
        return self._loan

    async def _commit(self, session: Connection, outcome: Outcome) -> tuple[bool, Finished | None]:
        """Return whether the transaction has committed, and the database's answer."""
        self._require_intact(session)
        finished = None
        try:
            schema = self._pools.schema
            if not await connection.execute_on(session, schema, control.take_over(encoding="UTF8")):
                statement = finish_in_transaction(outcome, self._pools.notify)
                finished = await connection.execute_on(session, schema, statement)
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
            raise control.aborted("conn.transaction()") from cause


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
