"""Enqueues any number of jobs, all or none, in bounded memory."""

import pickle
import signal
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg

from stepwell.cli.views.progress import progress_bar
from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db.connector import Connector
from stepwell.queue.jobs.new_job import NewJob
from stepwell.runtime.app import App, core_of

BATCH_JOBS = 2000
_BATCH_CHARACTERS = 2**22


@dataclass
class Tally:
    enqueued: int = 0
    duplicates: int = 0


def enqueue_all(app: App, jobs: Iterable[NewJob]) -> Tally:
    database = core_of(app).database
    connector = database.checked_sync()
    tally, total = Tally(), 0
    # The jobs are spooled to a file first, since a transaction that waited on a slow pipe would
    # hold back vacuum and keep unique keys locked.
    with tempfile.TemporaryFile() as spool:
        with progress_bar("checking", None) as advance:
            for batch in _batches(jobs):
                pickle.dump(batch, spool)
                total += len(batch)
                advance(len(batch))
        spool.seek(0)
        with _transaction(connector) as conn, progress_bar("enqueueing", total) as advance:
            while tally.enqueued + tally.duplicates < total:
                refs = app.enqueue_many_sync(pickle.load(spool), conn=conn)
                duplicates = sum(ref.duplicate for ref in refs)
                tally.enqueued += len(refs) - duplicates
                tally.duplicates += duplicates
                advance(len(refs))
    return tally


def _batches(jobs: Iterable[NewJob]) -> Iterator[list[NewJob]]:
    batch, size = [], 0
    for job in jobs:
        batch.append(job)
        size += len(job.spec["args"]) + len(job.spec.get("meta", ""))
        if len(batch) == BATCH_JOBS or size > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@contextmanager
def _transaction(connector: Connector) -> Iterator[psycopg.Connection[Any]]:
    """Opens a transaction.

    On failure it closes the connection, which rolls back without waiting.
    """
    with closing(connector.connect_sync()) as conn:
        outcome = "nothing was enqueued"
        try:
            conn.execute("begin isolation level read committed")
            yield conn
            outcome = 'either all jobs were enqueued or none, and "stepwell jobs" shows which'
            with _uninterrupted():
                conn.execute("commit")
        except psycopg.Error as error:
            if conn.closed:
                raise DatabaseUnavailable(
                    f"lost the connection to PostgreSQL: {outcome}"
                ) from error
            raise


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ignores Ctrl-C, which could only hide the outcome of a commit that has been sent."""
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
