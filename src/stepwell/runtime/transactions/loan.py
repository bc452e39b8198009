"""A server session as one job sees it.

Each job gets a new psycopg connection around the pool's session. So the adapters, factories and
handlers that a job sets end with it, and a job that keeps its connection cannot reach the next
job's transaction.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NoReturn

import psycopg
from psycopg.errors import Diagnostic, InFailedSqlTransaction, lookup
from psycopg.pq import PGconn, TransactionStatus
from psycopg.pq.abc import PGconn as AnyPGconn

from stepwell.queue.db.connection import has_input


class Loan(psycopg.BaseConnection[Any]):
    lock: Any
    error: psycopg.Error | None = None
    """The latest error on this connection, even if the worker has caught it or wrapped it."""

    def __init__(self, session: AnyPGconn) -> None:
        super().__init__(session)
        self.prepare_threshold = None  # A prepared statement would not survive a pooler.
        self._found_closed = False
        self.farewell: list[psycopg.Error] = []
        """Why the server ended the session, if libpq took that for a notice: it came unasked."""
        self.add_notice_handler(partial(_note_farewell, self.farewell))

    def take_back(self) -> bool:
        """Leave this object closed, and return whether a task or a thread is still using it."""
        session = self.pgconn
        detach(self)
        # In this order, since whoever takes the lock from now on finds the object closed.
        return self.lock.locked() or not _is_between_statements(session)

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            self._read_farewell()
            yield
        except psycopg.Error as error:
            # Errors that only follow from an earlier one must not hide it.
            if not (self._found_closed or isinstance(error, InFailedSqlTransaction)):
                self.error, self._found_closed = error, self.closed
            raise

    def _read_farewell(self) -> None:
        """Raise the server's last word. Taken for a statement's result, it can be lost."""
        if not self.closed and _is_between_statements(self.pgconn) and has_input(self):
            self.pgconn.consume_input()
            self.pgconn.is_busy()  # This parses the input.
        if self.farewell:
            raise self.farewell[0]


class AsyncLoan(Loan, psycopg.AsyncConnection[Any]):
    async def wait(self, *args: Any, **kwargs: Any) -> Any:
        with self._noting_errors():
            return await super().wait(*args, **kwargs)

    async def commit(self) -> NoReturn:
        raise _forbidden("commit")

    async def rollback(self) -> NoReturn:
        raise _forbidden("rollback")


class BlockingLoan(Loan, psycopg.Connection[Any]):
    def wait(self, *args: Any, **kwargs: Any) -> Any:
        with self._noting_errors():
            return super().wait(*args, **kwargs)

    def commit(self) -> NoReturn:
        raise _forbidden("commit")

    def rollback(self) -> NoReturn:
        raise _forbidden("rollback")


def detach(conn: psycopg.BaseConnection[Any]) -> None:
    """Close a connection object, but leave its session to whoever else refers to it.

    Closing the session would free its memory, and crash a statement that is waiting on it.
    """
    closed = PGconn.connect_start(b"unparsable")
    closed.finish()
    conn.pgconn, conn._closed = closed, True


def _is_between_statements(session: AnyPGconn) -> bool:
    return session.transaction_status != TransactionStatus.ACTIVE and not session.pipeline_status


def _note_farewell(farewell: list[psycopg.Error], notice: Diagnostic) -> None:
    if (notice.severity_nonlocalized or notice.severity) in ("FATAL", "ERROR"):
        with suppress(KeyError):
            farewell.append(lookup(notice.sqlstate or "")(notice.message_primary or ""))


def _forbidden(method: str) -> psycopg.ProgrammingError:
    return psycopg.ProgrammingError(
        f"{method}() forbidden: the job's transaction ends with the job. For a savepoint, use "
        "conn.transaction()"
    )
