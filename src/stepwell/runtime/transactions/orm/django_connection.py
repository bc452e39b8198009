"""A job's transaction as the outermost `atomic()` block of its thread's Django connection."""

from collections.abc import Callable
from typing import Any, TypeVar

from django.db import Error, connections, transaction

from stepwell.errors import InvalidInput
from stepwell.queue.db.statement import Schema, Statement
from stepwell.runtime.concurrency import django_connections
from stepwell.runtime.connections import orms
from stepwell.runtime.transactions.orm.idle_clock import IdleClock

T = TypeVar("T")


class DjangoConnection:
    """Every method but `driver` and `take_back` runs on the worker's thread."""

    savepoint = "transaction.atomic()"
    in_greenlet: Any = None
    on_error: Callable[[BaseException], None]

    def __init__(self, alias: object) -> None:
        if not isinstance(alias, str) or alias not in connections:
            raise InvalidInput(f"atomic() takes one of the aliases in DATABASES, not {alias!r}")
        self.description = f'Django\'s database "{alias}"'
        self._alias = alias
        self._conn: Any = connections[alias]
        self.engine: object = self._conn
        if self._conn.vendor != "postgresql":
            raise InvalidInput(
                f"{self.description} is {self._conn.vendor}: its writes can commit with a job only "
                "in the PostgreSQL database of the jobs"
            )
        self.idle = IdleClock()
        self._is_open = False
        self._last_error: BaseException | None = None
        self._callbacks: list[Any] = []

    @property
    def driver(self) -> Any:
        is_held = self._is_open and not self._conn.closed_in_transaction
        return self._conn.connection if is_held else None

    def handle(self) -> Any:
        return self._conn

    def take_back(self) -> bool:
        return False  # Only the worker's thread has the connection.

    def begin(self) -> None:
        if self._conn.in_atomic_block or not self._conn.get_autocommit():
            raise InvalidInput(
                f"{self.description} is already in a transaction: call atomic() before any "
                "transaction.atomic() block or decorator, with AUTOCOMMIT on"
            )
        transaction.atomic(self._alias).__enter__()
        self._is_open = True
        # In the first place, since Django removes a wrapper of the worker's from the last.
        self._conn.execute_wrappers.insert(0, self._noting_errors)

    def execute(self, schema: Schema, statement: Statement[T]) -> T:
        result: T = orms.join_django(self._conn)(schema, statement)
        return result

    def flush(self) -> None:
        if self._conn.savepoint_ids:
            raise InvalidInput("the worker returned inside a transaction.atomic() block")
        if self._conn.needs_rollback:
            raise InvalidInput(
                "the job's transaction was aborted by an error that the worker caught, or by "
                f"set_rollback(): put what may fail inside {self.savepoint}, a savepoint"
            ) from self._last_error

    def commit(self) -> None:
        # Kept back, since an error of theirs would look like a failure of the commit.
        callbacks, self._conn.run_on_commit = self._conn.run_on_commit, []
        self._leave()
        self._callbacks = callbacks

    def roll_back(self) -> None:
        while self._is_open and self._conn.in_atomic_block:
            self._conn.needs_rollback = True
            self._leave()

    def close(self, *, broken: bool) -> None:
        try:
            was_open = self._is_open
            self.roll_back()
            if broken and was_open:
                self._conn.close()
            if self._callbacks:
                self._conn.run_on_commit, self._callbacks = self._callbacks, []
                self._conn.run_and_clear_commit_hooks()
        finally:
            if self._noting_errors in self._conn.execute_wrappers:
                self._conn.execute_wrappers.remove(self._noting_errors)
            django_connections.close_worn()

    def _leave(self) -> None:
        try:
            self._conn.atomic_blocks[-1].__exit__(None, None, None)
        finally:
            self._is_open = self._conn.in_atomic_block

    def _noting_errors(self, execute: Callable[..., Any], *arguments: Any) -> Any:
        self.idle.statement_begins()
        try:
            return execute(*arguments)
        except Error as error:
            if not isinstance(error, transaction.TransactionManagementError):
                self._last_error = error
                self.on_error(error)
            raise
        finally:
            self.idle.statement_ends()
