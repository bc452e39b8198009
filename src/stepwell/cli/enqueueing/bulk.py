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
from stepwell.queue.db.connection import CONNECT_OPTIONS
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
    conninfo = database.block_on(database.checked())
    tally, total = Tally(), 0
    # Set aside first: a transaction that waited on a slow pipe would hold up vacuum and keys.
    with tempfile.TemporaryFile() as spool:
        with progress_bar("checking", None) as advance:
            for batch in _batches(jobs):
                pickle.dump(batch, spool)
                total += len(batch)
                advance(len(batch))
        spool.seek(0)
        with _transaction(conninfo) as conn, progress_bar("enqueueing", total) as advance:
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
def _transaction(conninfo: str) -> Iterator[psycopg.Connection[Any]]:
    """Closing rolls back, and unlike a rollback it never waits for the server."""
    with closing(psycopg.connect(conninfo, **CONNECT_OPTIONS)) as conn:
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
    """Once the commit is on its way, Ctrl-C could only hide its outcome."""
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
