"""Which calls join `atomic()`."""

# ruff: noqa: PT009, PT027

import asyncio
from contextlib import contextmanager

from asgiref.sync import async_to_sync
from django.db import connection, transaction
from django.http import HttpResponse
from django.test import TransactionTestCase, override_settings
from django.urls import path
from shop.jobs import write

from cases.workers import clerk
from stepwell import Batch, InvalidInput
from stepwell.django import app


def view(request):
    write.enqueue_sync("from a view")
    return HttpResponse(str(1 / int(request.GET["by"])))


urlpatterns = [path("", view)]


@contextmanager
def rolled_back():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def stored():
    """Counts what Django's connection can see."""
    tables = ("live_jobs", "runs", "workflows", "signals", "cron_entries")
    with connection.cursor() as cursor:
        cursor.execute("select " + ",".join(f"(select count(*) from stepwell.{t})" for t in tables))
        return cursor.fetchone()


def call_each():
    app.enqueue_sync(write.new("a"))
    app.enqueue_many_sync([write.new("b")])
    write.enqueue_sync("c")
    clerk.send_sync(clerk.start_sync("d").conversation_id, "e")
    app.workflows.enqueue_sync(Batch([write.new("f")]))
    app.signals.send_sync("g")
    app.schedules.set_sync("h", "0 9 * * *", write.new("h"))
    assert app.schedules.get_sync("h").name == app.schedules.list_sync()[0].name


async def await_each():
    await app.enqueue(write.new("a"))
    await app.enqueue_many([write.new("b")])
    await write.enqueue("c")
    await clerk.send((await clerk.start("d")).conversation_id, "e")
    await app.workflows.enqueue(Batch([write.new("f")]))
    await app.signals.send("g")
    await app.schedules.set("h", "0 9 * * *", write.new("h"))
    assert (await app.schedules.get("h")).name == (await app.schedules.list())[0].name


async def block_on_each():
    call_each()


class Joining(TransactionTestCase):
    def test_each_call_joins_and_otherwise_commits(self):
        for calls in (call_each, async_to_sync(await_each), async_to_sync(block_on_each)):
            with self.subTest(calls), rolled_back():
                calls()
                inside = stored()
            self.assertNotIn(0, inside)
            self.assertEqual(set(stored()), {0})
        async_to_sync(await_each)()
        self.assertEqual(stored(), inside)

    def test_a_read_or_a_wait_does_not_join(self):
        committed = write.enqueue_sync("a")
        with rolled_back():
            write.enqueue_sync("b")
            self.assertEqual([job.id for job in app.jobs.list_sync()], [committed.id])
            app.jobs.cancel_sync(committed.id)
            self.assertEqual(app.jobs.wait_sync(committed.id, timeout=30).state, "cancelled")
        self.assertEqual(app.jobs.get_sync(committed.id).state, "cancelled")

    def test_a_loop_that_cannot_join_is_refused(self):
        with transaction.atomic(), self.assertRaisesRegex(InvalidInput, "async_to_sync"):
            asyncio.run(write.enqueue("a"))
        asyncio.run(write.enqueue("b"))
        self.assertEqual([job.args for job in app.jobs.list_sync()], [{"text": "b"}])

    @override_settings(ROOT_URLCONF=__name__)
    def test_atomic_requests(self):
        connection.settings_dict["ATOMIC_REQUESTS"] = True
        self.addCleanup(connection.settings_dict.update, ATOMIC_REQUESTS=False)
        with self.assertRaises(ZeroDivisionError), self.assertLogs("django.request"):
            self.client.get("/?by=0")
        self.client.get("/?by=1")
        self.assertEqual(len(app.jobs.list_sync()), 1)
