"""Under Django's own test classes, nothing is left for the next test."""

# ruff: noqa: PT009, PT027

import psycopg
from django.test import SimpleTestCase, TestCase, TransactionTestCase
from shop.jobs import write

from stepwell.django import app


class LeavesNothing:
    """Whichever of these tests comes second would find what the first has left."""

    def test_blocking(self):
        self.assertEqual((app.jobs.list_sync(), app.queues.list_sync()), ([], []))
        ref = write.enqueue_sync("a")
        app.queues.pause_sync("default")
        self.assertTrue(app.jobs.cancel_sync(ref.id))

    async def test_async(self):
        self.assertEqual((await app.jobs.list(), await app.queues.list()), ([], []))
        ref = await write.enqueue("a")
        await app.queues.pause("default")
        await app.jobs.cancel(ref.id)
        self.assertEqual((await app.jobs.wait(ref.id, timeout=30)).state, "cancelled")


class RolledBack(LeavesNothing, TestCase):
    pass


class RolledBackBeforeAnyQuery(TestCase):
    """The driver sends its BEGIN only with the first statement, which is stepwell's here."""

    @classmethod
    def setUpTestData(cls):
        app.queues.pause_sync("default")

    def test_nothing_is_committed(self):
        with psycopg.connect(app.url) as other:
            self.assertEqual(other.execute("select * from stepwell.queues").fetchall(), [])
        self.assertTrue(app.queues.list_sync()[0].paused)


class Flushed(LeavesNothing, TransactionTestCase):
    pass


class FlushedWithNoSignal(LeavesNothing, TransactionTestCase):
    available_apps = ("shop",)


class NoDatabase(SimpleTestCase):
    def test_blocking(self):
        with self.assertRaisesRegex(AssertionError, "not allowed"):
            write.enqueue_sync("a")

    async def test_async(self):
        with self.assertRaisesRegex(AssertionError, "not allowed"):
            await write.enqueue("a")
