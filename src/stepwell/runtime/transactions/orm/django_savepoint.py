"""`job.atomic()` in a Django `TestCase`, where it is a savepoint in the test's own transaction."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from django.db import Error, transaction

from stepwell.errors import InvalidInput
from stepwell.queue.lifecycle.finish import Finished, Outcome, finish_in_transaction
from stepwell.runtime.concurrency import django_lending, threads
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.transactions import control
from stepwell.runtime.transactions.job_transaction import JobTransaction
from stepwell.runtime.transactions.orm import drivers
from stepwell.runtime.transactions.pool import TransactionPools

logger = logging.getLogger("stepwell")


class SavepointTransaction(JobTransaction):
    """`node` runs its statements on `conn` too, so the outcome is inside the savepoint."""

    is_troubled = False

    def __init__(self, pools: TransactionPools, conn: Any, node: Runner) -> None:
        super().__init__(pools, "atomic", conn.alias)
        self._conn = conn
        self._node = node
        if not conn.atomic_blocks[-1]._from_testcase:
            raise InvalidInput(
                f'Django\'s database "{conn.alias}" is already in a transaction: call atomic() '
                "before any transaction.atomic() block or decorator"
            )
        self._outer_blocks = len(conn.atomic_blocks)
        self._earlier_callbacks = len(conn.run_on_commit)

    async def flush(self) -> None:
        if django_lending.is_aborted(self._conn):
            raise control.aborted("transaction.atomic()")

    async def end(self, outcome: Outcome | None) -> Finished | None:
        self._over, finished, keep = True, None, False
        try:
            if outcome is not None:
                await _on_a_thread(self._check_deferred_constraints)
                finished = await self._node.run(finish_in_transaction(outcome, self._pools.notify))
                keep = finished.verdict(outcome) not in ("lost", "cancelled")
        finally:
            await _on_a_thread(partial(self._leave, keep=keep))
        return finished

    def abandon(self) -> None:
        self._over = True  # The connection is the test's, so it is not broken off.

    async def _begin(self) -> Any:
        await _on_a_thread(transaction.atomic(self._conn.alias).__enter__)
        return self._conn

    def _check_deferred_constraints(self) -> None:
        """Fail as a commit would. The rollback leaves the constraints deferred for the test."""
        with transaction.atomic(self._conn.alias), self._conn.cursor() as cursor:
            try:
                cursor.execute("set constraints all immediate")
            except Error as error:
                raise drivers.innermost(error) from None
            self._conn.set_rollback(True)

    def _leave(self, *, keep: bool) -> None:
        conn = self._conn
        while len(conn.atomic_blocks) > self._outer_blocks:
            conn.needs_rollback = not keep
            conn.atomic_blocks[-1].__exit__(None, None, None)
        # The test's transaction never commits, so Django would never run the job's callbacks.
        while len(conn.run_on_commit) > self._earlier_callbacks:
            _, callback, _ = conn.run_on_commit.pop(self._earlier_callbacks)
            try:
                callback()
            except Exception:
                logger.exception("an on_commit callback failed after its job had committed")


async def _on_a_thread(function: Callable[[], None]) -> None:
    def call() -> None:
        django_lending.adopt()
        function()

    await threads.in_thread(call)
