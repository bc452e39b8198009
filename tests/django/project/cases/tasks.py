"""Django's contract for a backend, against a node in this process. `test_tasks.py` runs it."""

# ruff: noqa: PT027

import asyncio
import os
import socket
import sys
import threading
import time
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from unittest import TestCase

from asgiref.sync import async_to_sync
from django.core import checks
from django.db import connection, transaction
from django.tasks import TaskResultStatus, default_task_backend, signals, task, task_backends
from django.tasks.exceptions import (
    InvalidTask,
    InvalidTaskBackend,
    TaskResultDoesNotExist,
    TaskResultMismatch,
)
from django.test import override_settings
from django.utils import timezone
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from shop import jobs, tasks
from shop.models import Note

from stepwell import ClaimLost, NewJob, ResultNotStored
from stepwell.django import Backend, app
from stepwell.django.task_backend.record import TaskRecord

READY, RUNNING, FAILED, SUCCESSFUL = TaskResultStatus
THIS_NODE = f"{socket.gethostname()}:{os.getpid()}"
spans = InMemorySpanExporter()
sent = []


def setUpModule():
    global node
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(provider)
    for name in ("task_enqueued", "task_started", "task_finished"):

        def receive(sender, task_result, name=name, **_):
            sent.append((task_result.id, name, task_result.status, sender, sys.exc_info()[0]))

        getattr(signals, name).connect(receive, weak=False)
    stop = threading.Event()

    async def serve():
        async with app.running():
            await asyncio.to_thread(stop.wait)

    node = threading.Thread(target=asyncio.run, args=[serve()], name="node"), stop
    node[0].start()


def tearDownModule():
    node[1].set()
    node[0].join()


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "never became true"
        time.sleep(0.01)
    return value


def finished(result):
    until(lambda: result.refresh() or result.is_finished)
    return result


def job_of(result):
    return app.jobs.get_sync(int(result.id.split("-")[0]))


def retried(result):
    """Skip the pause after the first failure."""
    until(lambda: result.refresh() or result.errors)
    app.jobs.retry_many_sync(ids=[job_of(result).id], state="retryable")
    return finished(result)


def signals_of(result):
    """The node may start a task before `enqueue` has sent its signal, so that one is put first."""
    its_own = [each[1:] for each in sent if each[0] == result.id]
    return sorted(its_own, key=lambda each: each[0] != "task_enqueued")


def classes(result):
    return [error.exception_class for error in result.errors]


@contextmanager
def rolled_back():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


class Results(TestCase):
    def test_every_field_from_ready_to_successful(self):
        before = timezone.now()
        result = tasks.hold.enqueue()
        assert (result.status, result.attempts, result.started_at) == (READY, 0, None)
        assert (result.task, result.backend, len(result.id) < 64) == (tasks.hold, "default", True)
        until(lambda: result.refresh() or result.worker_ids == [THIS_NODE])
        assert (result.status, result.finished_at) == (RUNNING, None)
        self.assertRaisesRegex(ValueError, "not finished", lambda: result.return_value)

        tasks.release.set()
        assert (finished(result).status, result.return_value) == (SUCCESSFUL, True)
        assert before <= result.enqueued_at <= result.started_at < result.finished_at
        assert (result.last_attempted_at, result.errors) == (result.started_at, [])
        assert tasks.hold.get_result(result.id) == result
        assert signals_of(result) == [
            ("task_enqueued", READY, Backend, None),
            ("task_started", RUNNING, Backend, None),
            ("task_finished", SUCCESSFUL, Backend, None),
        ]

    def test_the_job_and_its_span_have_the_name_of_the_task(self):
        assert job_of(finished(tasks.renamed.enqueue())).worker == "task:shop.tasks._renamed"
        name = "process task:shop.tasks._renamed"
        until(lambda: name in [span.name for span in spans.get_finished_spans()])

    def test_values_pass_through_json(self):
        result = tasks.echo.enqueue((1, b"two"), {3: "\0"}, 2**70, conn=None, task=0.1)
        values = [[[1, "two"], {"3": "\0"}, 2**70], {"conn": None, "task": 0.1}]
        assert [result.args, result.kwargs] == values == finished(result).return_value
        assert tasks.echo.get_result(result.id).args == values[0]
        self.assertRaises(TypeError, tasks.echo.enqueue, timezone.now())
        self.assertRaises(ValueError, tasks.echo.enqueue, float("nan"))

    def test_a_task_is_given_its_context(self):
        result = finished(tasks.describe.enqueue(text="hi"))
        assert result.return_value == ["hi", 1, result.id, "RUNNING", job_of(result).id]

    def test_async_calls_and_an_async_task_on_another_queue(self):
        async def use():
            result = await tasks.count_async.aenqueue("async")
            await app.jobs.wait(int(result.id.split("-")[0]), timeout=60)
            await result.arefresh()
            assert await tasks.count_async.aget_result(result.id) == result
            return result

        result = asyncio.run(use())
        assert result.return_value == [Note.objects.count(), "node"]
        assert job_of(result).queue == "mail"
        assert signals_of(result)[-1] == ("task_finished", SUCCESSFUL, Backend, None)

    def test_only_an_id_that_this_alias_gave_and_still_has_is_found(self):
        result, pruned = finished(tasks.echo.enqueue()), finished(tasks.echo.enqueue())
        app.jobs.delete_sync(job_of(pruned).id)
        number = str(job_of(result).id)
        for wrong in (
            *("", "x", "-1", "9" * 30, "\0", "٣", None, f"{result.id}\n"),
            *(number, f"{number}-{'0' * 32}", pruned.id),
            str(jobs.write.enqueue_sync("a job that is no task").id),
            tasks.echo.using(backend="patient").enqueue().id,
        ):
            self.assertRaises(TaskResultDoesNotExist, default_task_backend.get_result, wrong)
        self.assertRaises(TaskResultDoesNotExist, pruned.refresh)
        self.assertRaises(TaskResultMismatch, tasks.hold.get_result, result.id)

    def test_the_id_of_another_alias_is_said_to_be_so(self):
        with self.assertRaisesRegex(TaskResultDoesNotExist, 'is of the backend "patient"'):
            tasks.echo.get_result(tasks.echo.using(backend="patient").enqueue().id)

    def test_the_id_of_one_tick_does_not_open_another(self):
        ticks = app.enqueue_many_sync([default_task_backend.new(tasks.echo)] * 2)
        record = TaskRecord.read(app.jobs.get_sync(ticks[0].id).meta)
        known = tasks.echo.get_result(record.result_id(ticks[0].id)).id
        guess = f"{ticks[1].id}-{known.partition('-')[2]}"
        self.assertRaises(TaskResultDoesNotExist, tasks.echo.get_result, guess)

    def test_without_time_zones_the_times_are_local(self):
        with override_settings(USE_TZ=False, TIME_ZONE="Asia/Tokyo"):
            result = finished(tasks.echo.using(run_after=(now := datetime.now())).enqueue())
            assert now <= result.started_at <= result.finished_at <= datetime.now()
            with rolled_back():
                uncommitted = tasks.echo.get_result(tasks.echo.enqueue().id)
            assert now <= uncommitted.enqueued_at <= datetime.now()


class Failures(TestCase):
    def test_a_task_that_raises_has_failed(self):
        for failing in (tasks.fail, tasks.fail_async):
            result = finished(failing.enqueue())
            assert (result.status, result.attempts) == (FAILED, 1)
            assert result.errors[0].exception_class_path == "shop.tasks.Outer.Refused"
            assert f"in {failing.name}\n" in result.errors[0].traceback
            self.assertRaisesRegex(ValueError, "failed", getattr, result, "return_value")
            assert until(lambda: signals_of(result)[2:]) == [  # noqa: B023
                ("task_finished", FAILED, Backend, tasks.Outer.Refused)
            ]

    def test_other_ways_to_fail(self):
        expected = {
            tasks.leave: SystemExit,
            tasks.give_a_set: TypeError,
            tasks.give_too_much: ResultNotStored,
            tasks.hang: TimeoutError,
        }
        for failing, kind in expected.items():
            result = finished(failing.enqueue())
            assert (result.status, classes(result)) == (FAILED, [kind])
        until(lambda: ("task_finished", FAILED, Backend, None) in signals_of(result))

    def test_a_cancelled_task_has_failed(self):
        result = tasks.echo.using(run_after=timedelta(hours=1)).enqueue()
        app.jobs.cancel_sync(job_of(result).id)
        assert (finished(result).status, result.attempts) == (FAILED, 0)
        assert classes(result) == [ClaimLost]

    def test_an_alias_can_allow_more_attempts(self):
        result = retried(tasks.fail.using(backend="patient").enqueue(times=1))
        assert (result.return_value, result.worker_ids) == (2, [THIS_NODE] * 2)
        assert result.started_at < result.last_attempted_at
        names = [name.removeprefix("task_") for name, *_ in signals_of(result)]
        assert names == ["enqueued", "started", "started", "finished"]

    def test_an_operators_retry_keeps_the_first_attempt(self):
        result = finished(tasks.fail.enqueue(times=1))
        first = result.started_at, result.errors
        app.jobs.retry_sync(job_of(result).id)
        assert (finished(result).return_value, result.worker_ids) == (2, [THIS_NODE] * 2)
        assert (result.started_at, result.errors) == first

    def test_a_receivers_error_does_not_fail_the_task(self):
        def broken(**_):
            with connection.cursor() as cursor:
                cursor.execute("select 1 / 0")

        for signal in (signals.task_started, signals.task_finished):
            signal.connect(broken)
            self.addCleanup(signal.disconnect, broken)
        assert finished(tasks.write.enqueue("kept")).status == SUCCESSFUL
        assert Note.objects.filter(text="kept").count() == 1


class Transactions(TestCase):
    def test_an_enqueue_joins_atomic_and_is_seen_there(self):
        with rolled_back():
            results = [tasks.echo.enqueue(), async_to_sync(tasks.echo.aenqueue)()]
            for result in results:
                assert tasks.echo.get_result(result.id).status == READY
        for result in results:
            self.assertRaises(TaskResultDoesNotExist, result.refresh)

    def test_writes_after_job_atomic_happen_once(self):
        result = retried(tasks.write.using(backend="patient").enqueue("once", failures=1))
        assert (result.status, result.attempts) == (SUCCESSFUL, 2)
        assert Note.objects.filter(text="once").count() == 1


class Ordering(TestCase):
    def test_a_larger_priority_runs_sooner(self):
        priorities = [-100, -50, -10, -1, 0, 2, 5, 10, 50, 100]
        single = tasks.echo.using(queue_name="single")
        with transaction.atomic():
            results = [single.using(priority=n).enqueue("priority", n) for n in priorities]
        assert [single.get_result(finished(r).id).task.priority for r in results] == priorities
        assert [call[1] for call in tasks.calls if call[:1] == ("priority",)] == priorities[::-1]

    def test_run_after_is_a_time_or_a_delay(self):
        hour = timedelta(hours=1)
        for when in (timezone.now() + hour, hour):
            later = tasks.echo.using(run_after=when)
            result = later.get_result(later.enqueue().id)
            assert (result.status, result.task) == (READY, later)
            assert abs(job_of(result).run_at - result.enqueued_at - hour) < hour / 10
        assert finished(tasks.echo.using(run_after=-hour).enqueue()).status == SUCCESSFUL

    def test_with_no_list_of_queues_any_queue_is_served(self):
        anywhere = tasks.echo.using(backend="open", queue_name="unheard of")
        result = anywhere.get_result(finished(anywhere.enqueue()).id)
        assert (result.status, result.task.queue_name) == (SUCCESSFUL, "unheard of")


class Names(TestCase):
    def error_of(self, name, **options):
        ref = app.enqueue_sync(NewJob.named(f"task:{name}", **options))
        (error,) = app.jobs.wait_sync(ref.id, timeout=60).errors
        self.assertRaises(TaskResultDoesNotExist, default_task_backend.get_result, str(ref.id))
        return error.type

    def test_a_job_can_name_nothing_but_a_task(self):
        Path("script.py").write_text("open('script ran', 'w').close()")
        Path("shop/__main__.py").write_text("import script")
        forged = {"django_task": {"import_permit": "script:forged"}}
        for name in ("shop.tasks.plain", "shop.gone.x", "shop.__main__.x", "script.x", "", "."):
            assert self.error_of(name, meta=forged) == "InvalidTask", name
        assert "plain" not in tasks.calls
        assert not Path("script ran").exists()

    def test_a_task_can_be_enqueued_by_name(self):
        ref = app.enqueue_sync(NewJob.named("task:shop.tasks.echo", {"args": [1]}))
        assert finished(tasks.echo.get_result(str(ref.id))).return_value == [[1], {}]

    def test_a_task_that_no_node_could_find_is_refused(self):
        self.assertRaisesRegex(InvalidTask, "at the top level", task(tasks.plain).enqueue)
        self.assertRaisesRegex(InvalidTask, "in a class", task(Names.error_of).enqueue)


class Settings(TestCase):
    def test_djangos_own_validation_applies(self):
        for wrong in ({"priority": 101}, {"queue_name": "other"}, {"run_after": datetime.now()}):
            self.assertRaises(InvalidTask, tasks.echo.using, **wrong)
        self.assertRaises(InvalidTask, task_backends["patient"].enqueue, tasks.count_async, [], {})

    def test_mistakes_are_reported_by_the_checks_and_refused_at_enqueue(self):
        assert checks.run_checks() == []
        for mistake, text in [
            ({"OPTIONS": {"retries": 3}}, 'unknown option "retries"'),
            ({"OPTIONS": {"max_attempts": 0}}, "max_attempts must be"),
            ({"QUEUES": "default"}, "give a list"),
        ]:
            with override_settings(
                TASKS={"default": {"BACKEND": "stepwell.django.Backend"} | mistake}
            ):
                (error,) = checks.run_checks()
                assert (error.id, text in error.msg) == ("stepwell.E101", True)
                self.assertRaisesRegex(InvalidTaskBackend, text, tasks.echo.enqueue)
