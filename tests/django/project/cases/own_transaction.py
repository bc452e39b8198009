"""Calls that do not join `atomic()`, and meet what it has written or locked."""

# ruff: noqa: PT009, PT027

import asyncio
import threading
from contextlib import contextmanager

import psycopg
from asgiref.sync import async_to_sync
from django.db import connection, transaction
from django.test import TestCase, TransactionTestCase
from shop.jobs import write

from cases.workers import clerk
from stepwell import InvalidInput, NotFound
from stepwell.agents import Conversations
from stepwell.django import app


class AsInProduction:
    def test_a_call_that_needs_the_callers_lock_is_refused(self):
        run = clerk.start_sync("a")
        with transaction.atomic():
            clerk.send_sync(run.conversation_id, "b")
            for call in (
                run.cancel_sync,
                async_to_sync(run.cancel),
                lambda: asyncio.run(Conversations(app).delete(run.conversation_id)),
            ):
                with self.assertRaisesRegex(InvalidInput, "lock.*transaction.on_commit"):
                    call()
        self.assertTrue(run.cancel_sync())  # So no refused call took effect after the commit.

    def test_what_is_not_committed_is_not_found(self):
        with transaction.atomic():
            job, run = write.enqueue_sync("a"), clerk.start_sync("b")
            for call in (
                lambda: app.jobs.get_sync(job.id),
                lambda: app.jobs.cancel_sync(job.id),
                lambda: async_to_sync(app.jobs.wait)(job.id, 30),
                lambda: run.result_sync(30),
                run.cancel_sync,
            ):
                with self.assertRaisesRegex(NotFound, "transaction.on_commit"):
                    call()
            self.assertEqual(app.jobs.get_sync(job.id, conn=connection).id, job.id)
        with transaction.atomic():
            self.assertTrue(app.jobs.cancel_sync(job.id))
        with self.assertRaises(NotFound) as raised:
            app.jobs.get_sync(0)
        self.assertNotIn("on_commit", str(raised.exception))


class RolledBack(AsInProduction, TestCase):
    pass


class Flushed(AsInProduction, TransactionTestCase):
    def test_a_call_still_waits_for_anothers_lock(self):
        for pause in (app.queues.pause_sync, async_to_sync(app.queues.pause)):
            with transaction.atomic(), locked_until_checked():
                pause("default")
        self.assertTrue(app.queues.list_sync()[0].paused)


@contextmanager
def locked_until_checked():
    """Another session locks the queues until Django's has been asked whom the call waits for."""
    asked = "select from pg_stat_activity where pid = %s and query ~ 'pg_blocking_pids'"
    pid, over = connection.connection.info.backend_pid, threading.Event()

    def unlock():
        with psycopg.connect(app.url, autocommit=True) as watching:
            while not over.wait(0.01) and watching.execute(asked, [pid]).fetchone() is None:
                pass
        other.rollback()

    with psycopg.connect(app.url) as other:
        other.execute("lock stepwell.queues")
        (thread := threading.Thread(target=unlock)).start()
        try:
            yield
        finally:
            over.set()
            thread.join()
