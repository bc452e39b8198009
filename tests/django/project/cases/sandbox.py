"""Running jobs from Django's test classes."""

# ruff: noqa: PT009, PT027

import asyncio

from django.db import IntegrityError
from psycopg.errors import ForeignKeyViolation
from shop.jobs import write, write_async, write_atomically
from shop.models import Note

from cases import workers
from stepwell import InvalidInput
from stepwell.django import app, testing


def notes():
    return list(Note.objects.order_by("id").values_list("text", flat=True))


class RunsJobs:
    def setUp(self):
        Note.objects.create(text="first")

    def test_workers_see_the_tests_rows_and_the_test_sees_theirs(self):
        write.enqueue_sync("plain")
        app.enqueue_sync(write_async.new("async").options(delay=3600))
        self.stepwell.assert_enqueued_sync(write_async, delay=3600)
        self.assertEqual([each.value for each in self.stepwell.drain_sync().attempts], [2])
        self.assertEqual(self.stepwell.drain_sync(scheduled=True).attempts[0].value, 3)
        self.assertEqual(notes(), ["first", "plain", "async"])

    async def test_in_an_async_test(self):
        self.assertEqual(await self.stepwell.perform(write.new("plain")), 2)
        self.assertEqual(await self.stepwell.perform(write_async.new("async")), 3)
        self.assertEqual(await Note.objects.acount(), 3)

    def test_a_jobs_transaction_holds_its_writes_and_its_enqueues(self):
        with self.assertRaisesRegex(ValueError, "lost"):
            self.stepwell.perform_sync(write_atomically.new("lost", fail=True))
        self.stepwell.perform_sync(write_atomically.new("kept"))
        self.assertEqual(notes(), ["first", "kept", "committed kept"])
        [job] = self.stepwell.enqueued_sync(write)
        self.assertEqual(job.args, {"text": "after kept"})

    def test_a_database_error_fails_only_its_job(self):
        for worker in (workers.insert_null, workers.insert_null_async):
            with self.assertRaises(IntegrityError):
                self.stepwell.perform_sync(worker.new())
            self.stepwell.assert_enqueued_sync(worker, state="retryable")
        self.assertEqual(notes(), ["first"])

    def test_a_deferred_constraint_fails_its_job(self):
        with self.assertRaises(ForeignKeyViolation):
            self.stepwell.perform_sync(workers.break_at_commit.new())
        self.stepwell.assert_enqueued_sync(workers.break_at_commit, state="retryable")

    def test_a_timeout_undoes_the_jobs_writes_and_not_its_failure(self):
        with self.assertRaises(TimeoutError):
            self.stepwell.perform_sync(workers.overrun.new())
        self.stepwell.assert_enqueued_sync(workers.overrun, state="retryable")
        self.assertEqual(notes(), ["first"])

    def test_an_agents_tool_writes_through_the_orm(self):
        run = workers.clerk.start_sync("second", conversation_id="the same in each test", key="k")
        self.stepwell.drain_sync()
        self.assertEqual(run.result_sync(timeout=30).output, "2 notes")
        self.assertEqual(notes(), ["first", "second"])

    async def test_a_reader_that_has_caught_up_gets_the_rest(self):
        run = await workers.clerk.start("second")
        events = aiter(run.events())
        await anext(events)
        following = asyncio.ensure_future(anext(events))
        self.assertFalse((await asyncio.wait([following], timeout=0.1))[0])
        await self.stepwell.drain()
        await asyncio.wait_for(following, 30)
        self.assertEqual([event async for event in events][-1].output, "2 notes")


class RolledBack(RunsJobs, testing.TestCase):
    def test_a_worker_that_needs_another_connection_is_refused(self):
        for worker in (workers.own_transaction, workers.isolated):
            with self.assertRaisesRegex(InvalidInput, "TransactionTestCase"):
                self.stepwell.perform_sync(worker.new())

    def test_the_first_enqueue_is_one_query(self):
        with self.assertNumQueries(1):  # Each sandbox has the schema checked again.
            write.enqueue_sync("a")

    async def test_a_node_is_refused(self):
        with self.assertRaisesRegex(InvalidInput, "TransactionTestCase"):
            async with app.running():
                pass


class Flushed(RunsJobs, testing.TransactionTestCase):
    def test_a_worker_may_have_another_connection(self):
        self.stepwell.perform_sync(workers.own_transaction.new())
        self.assertEqual(notes(), ["first", "own"])
