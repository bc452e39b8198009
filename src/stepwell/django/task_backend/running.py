"""Running a task on a node, and sending Django's signals for it."""

import json
import os
import socket
from collections.abc import Awaitable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

import django.tasks
import psycopg
from django.db import DatabaseError, connections, transaction
from django.tasks import TaskResult, task_backends
from django.tasks.exceptions import InvalidTask, InvalidTaskBackend
from django.tasks.signals import task_finished, task_started
from django.utils.json import normalize_json
from opentelemetry import trace

from stepwell import App, DatabaseUnavailable, Job, JobInfo, Snooze, StepwellError
from stepwell.django.task_backend.record import TaskAttempt, TaskRecord
from stepwell.django.task_backend.results import class_path, mark_successful, result_of
from stepwell.django.task_names import PREFIX

_UNREACHABLE = (DatabaseUnavailable, psycopg.OperationalError)
_MOST_ERRORS_HELD = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskContext(django.tasks.TaskContext):
    """What a task with `takes_context=True` is given: Django's context, and the task's `job`."""

    job: Job


def through_json(value: object) -> Any:
    """Return the value as it will be read back, or raise `TypeError` or `ValueError`."""
    return json.loads(json.dumps(normalize_json(value), allow_nan=False))


class TaskRunner:
    """The one worker that runs every task, and the hook that reports those that have failed."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._last_errors: dict[int, BaseException] = {}
        """By job id, from a task's last attempt until its failure has been committed."""

    def register(self) -> None:
        self._app.worker(name=f"{PREFIX}*", max_attempts=1)(self.run)
        self._app.on_discard(self.report_failure)

    def run(self, job: Job, args: list[Any] = [], kwargs: dict[str, Any] = {}) -> Any:  # noqa: B006
        """This is on a thread. For an async task it returns a coroutine, which the node awaits."""
        try:
            result = self._begin(job)
        except _UNREACHABLE:
            return Snooze(1)  # The task has not been called, and may have only this attempt.
        task = result.task
        _name_span(job)
        task_started.send_robust(_sender(result), task_result=result)
        context = [TaskContext(task_result=result, job=job)] if task.takes_context else []
        call = partial(task.func, *context, *args, **kwargs)
        if iscoroutinefunction(task.func):
            return self._run_async(job, result, call)
        try:
            value = through_json(call())
        except BaseException as error:
            if not job.interrupted:
                with suppress(StepwellError, psycopg.Error):  # The task's own error must be stored.
                    job.set_meta_sync(self._note_error(job, error))
            raise
        if not job.interrupted:
            mark_successful(result, value)
            _report_success(result)
        return value

    def report_failure(self, info: JobInfo) -> None:
        """Send `task_finished`.

        The attempt cannot do that: its transaction would roll the receivers' writes back, and a
        timeout or a dead node ends a task without it.
        """
        if not info.worker.startswith(PREFIX):
            return
        error = self._last_errors.pop(info.id, None)
        try:
            result = result_of(info, TaskRecord.read(info.meta))
        except InvalidTask:
            return
        send = partial(task_finished.send_robust, _sender(result), task_result=result)
        if error is None:
            send()
            return
        try:
            raise error
        except BaseException:  # Receivers, such as Django's logger, read `sys.exc_info()`.
            send()

    async def _run_async(self, job: Job, result: TaskResult, call: partial[Awaitable[Any]]) -> Any:
        try:
            value = through_json(await call())
        except BaseException as error:
            if not job.interrupted:
                with suppress(StepwellError, psycopg.Error):
                    await job.set_meta(self._note_error(job, error))
            raise
        if not job.interrupted:
            mark_successful(result, value)
            await task_finished.asend_robust(_sender(result), task_result=result)
        return value

    def _begin(self, job: Job) -> TaskResult:
        info = self._app.jobs.get_sync(job.id)
        record = TaskRecord.read(job.meta)
        worker_id = f"{socket.gethostname()}:{os.getpid()}"
        started_at = info.started_at or info.run_at
        record.begin(job.attempt, TaskAttempt(worker_id=worker_id, started_at=started_at))
        job.set_meta_sync(record.added_to(job.meta))
        return result_of(info, record)

    def _note_error(self, job: Job, error: BaseException) -> dict[str, Any]:
        """Keep the error for `report_failure`, and return the job's meta with the error's class."""
        if job.is_last_attempt:
            self._last_errors[job.id] = error
            # A job that is cancelled before its failure commits is never reported.
            for job_id in list(self._last_errors)[:-_MOST_ERRORS_HELD]:
                self._last_errors.pop(job_id, None)
        record = TaskRecord.read(job.meta)
        if attempt := record.attempts.get(job.attempt):
            attempt.exception_class_path = class_path(type(error))
        return record.added_to(job.meta)


def _report_success(result: TaskResult) -> None:
    """After `job.atomic()`, a savepoint keeps a receiver's failed query from undoing the task."""
    with suppress(DatabaseError), ExitStack() as savepoints:
        for connection in connections.all(initialized_only=True):
            if connection.in_atomic_block:
                savepoints.enter_context(transaction.atomic(connection.alias))
        task_finished.send_robust(_sender(result), task_result=result)


def _sender(result: TaskResult) -> type | None:
    try:
        return type(task_backends[result.backend])
    except InvalidTaskBackend:  # The alias has been removed since the enqueue.
        return None


def _name_span(job: Job) -> None:
    """The node names the span for the worker, since it cannot know that the job's name is real."""
    span = trace.get_current_span()
    if getattr(span, "name", None) == f"process {PREFIX}*":
        span.update_name(f"process {job.worker}")
