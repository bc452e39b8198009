"""Lending a Django test's connections to workers, so that they see its uncommitted rows."""

import itertools
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from psycopg.pq import TransactionStatus

lent: list[Any] = []

_displaced = threading.local()
_savepoint_numbers = itertools.count()


@contextmanager
def lending(connections: Sequence[Any]) -> Iterator[None]:
    """Have users' functions use these connections during the block, on whichever thread."""
    for connection in connections:
        connection.inc_thread_sharing()
    before, lent[:] = list(lent), connections
    try:
        yield
    finally:
        lent[:] = before
        for connection in connections:
            connection.dec_thread_sharing()


def adopt() -> None:
    """Give this thread what is lent now, and its own connections otherwise.

    A thread keeps them until its next call, since a job's transaction ends after its worker does.
    """
    handler, own = sys.modules["django.db"].connections, vars(_displaced)
    while own:
        alias, connection = own.popitem()
        handler[alias] = connection
    for connection in lent:
        own[connection.alias], handler[connection.alias] = handler[connection.alias], connection


@contextmanager
def undoing_aborts() -> Iterator[None]:
    """If the block aborts the test's transaction, undo the block, so that its job can still end."""
    name = f"stepwell_{next(_savepoint_numbers)}"
    marked = [
        (connection, len(connection.atomic_blocks))
        for connection in lent
        if connection.vendor == "postgresql" and not is_aborted(connection)
    ]
    for connection, _ in marked:
        _execute(connection, f"savepoint {name}")
    try:
        yield
    finally:
        for connection, depth in marked:
            # A block that is still open is the job's transaction, which has its own savepoint.
            if len(connection.atomic_blocks) == depth and is_aborted(connection):
                _execute(connection, f"rollback to savepoint {name}")
                connection.needs_rollback = False


def is_aborted(connection: Any) -> bool:
    status = connection.connection.info.transaction_status
    return bool(connection.needs_rollback or status == TransactionStatus.INERROR)


def _execute(connection: Any, sql: str) -> None:
    with connection.connection.cursor() as cursor:  # Django's own refuses an event loop's thread.
        cursor.execute(sql)
