"""The backend that the setting `TASKS` names."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.apps import apps
from django.core import checks
from django.tasks import DEFAULT_TASK_QUEUE_NAME, Task, TaskResult, TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, InvalidTaskBackend, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone

from stepwell import InvalidInput, JobInfo, NewJob, NotFound, Options
from stepwell.django.project import app, database
from stepwell.django.task_backend.lookup import find_task, import_permit
from stepwell.django.task_backend.record import TaskRecord
from stepwell.django.task_backend.results import as_enqueued, result_of
from stepwell.django.task_backend.running import TaskRunner, through_json
from stepwell.django.task_names import PREFIX, RESULT_ID
from stepwell.django.task_settings import declared_queues

_OPTIONS = ("max_attempts", "timeout", "tags", "trace")
_BANDS = (100, 50, 10, 5, 1, 0, -9, -49, -99, -100)
"""For each priority of a job, the lowest of Django's that has it. Most programs use small ones."""

TaskRunner(app).register()


class Backend(BaseTaskBackend):
    """Enqueues each task as a job of `stepwell.django.app`. Django makes one for each alias."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: Mapping[str, Any]) -> None:
        super().__init__(alias, params)
        self._params = params

    def validate_task(self, task: Task) -> None:
        """Raise `InvalidTask` unless this backend can enqueue the task."""
        # Django documents a `timedelta`, but its own check fails on one.
        is_delay = isinstance(task.run_after, timedelta)
        super().validate_task(replace(task, run_after=None) if is_delay else task)

    def new(self, task: Task, /, *args: Any, **kwargs: Any) -> NewJob:
        """Return the task's job without enqueueing it, as for a cron entry or a schedule."""
        if problems := self._problems():
            raise InvalidTaskBackend(problems[0])
        self.validate_task(task)
        if "." in task.func.__qualname__:
            raise InvalidTask(f'"{task.module_path}" is in a class: move it to the top level')
        record = TaskRecord(
            backend=self.alias,
            queue_name=task.queue_name,
            priority=task.priority,
            run_after=task.run_after,
            nonce=secrets.token_hex(16),
            import_permit=import_permit(task),
        )
        find_task(task.module_path, record.import_permit)
        arguments = through_json({"args": args, "kwargs": kwargs})
        try:
            job = NewJob.named(PREFIX + task.module_path, arguments, **self._options_of(task))
        except InvalidInput as error:
            raise InvalidTask(f"{task.name} cannot be enqueued: {error}") from None
        return job.options(meta=record.added_to({}))

    def enqueue(self, task: Task, args: Sequence[Any], kwargs: Mapping[str, Any]) -> TaskResult:
        """Enqueue the task. Inside `atomic()`, that is a part of the transaction."""
        job = self.new(task, *args, **kwargs)
        record, arguments = TaskRecord.read(job.meta), job.args
        result = TaskResult(
            task=as_enqueued(task, record),
            id=record.result_id(app.enqueue_sync(job).id),
            status=TaskResultStatus.READY,
            enqueued_at=timezone.now(),
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=arguments["args"],
            kwargs=arguments["kwargs"],
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult:
        """Raises `TaskResultDoesNotExist` unless this alias gave the id, and still has the job."""
        missing = TaskResultDoesNotExist(
            f'backend "{self.alias}" has no result {result_id!r}: it was never committed, '
            "or has been pruned"
        )
        if not (match := RESULT_ID.fullmatch(str(result_id))):
            raise TaskResultDoesNotExist(f"{result_id!r:.80} is not the id of a task's result")
        try:
            info = _read_job(int(match[1]))
        except NotFound:
            raise missing from None
        record = TaskRecord.read(info.meta)
        same_id = secrets.compare_digest(match[0].encode(), record.result_id(info.id).encode())
        if not (same_id and info.worker.startswith(PREFIX)):
            raise missing
        try:
            result = result_of(info, record)
        except InvalidTask as error:
            raise TaskResultDoesNotExist(f"result {result_id} cannot be read: {error}") from error
        if result.backend != self.alias:
            raise TaskResultDoesNotExist(
                f'result {result_id} is of the backend "{result.backend}", not "{self.alias}": '
                f'read it with task_backends["{result.backend}"].get_result'
            )
        return result

    def check(self, **kwargs: Any) -> list[Any]:
        """Return an error for each mistake in this alias's settings."""
        return [checks.Error(problem, id="stepwell.E101") for problem in self._problems()]

    def _options_of(self, task: Task) -> Options:
        # With `QUEUES: []` a task may name any queue, and no node would know to serve it.
        is_served = task.queue_name in declared_queues()
        options: Options = {
            "max_attempts": 1,
            "queue": task.queue_name if is_served else DEFAULT_TASK_QUEUE_NAME,
            "priority": next(n for n, lowest in enumerate(_BANDS) if task.priority >= lowest),
        }
        options.update(self.options)
        if isinstance(when := task.run_after, timedelta):
            options["delay"] = max(when, timedelta(0))
        elif when is not None and timezone.is_naive(when):
            options["at"] = timezone.make_aware(when, timezone.get_default_timezone())
        else:
            options["at"] = when
        return options

    def _problems(self) -> list[str]:
        problems = []
        if not apps.is_installed("stepwell.django"):
            problems.append('needs "stepwell.django" in INSTALLED_APPS')
        if isinstance(self._params.get("QUEUES"), str):
            problems.append("has a string as QUEUES: give a list of names")
        problems += [
            f'has the unknown option "{name}": choose from {", ".join(_OPTIONS)}'
            for name in self.options
            if name not in _OPTIONS
        ]
        try:
            known = {name: value for name, value in self.options.items() if name in _OPTIONS}
            job = NewJob.named(PREFIX, **known)
            for queue in self.queues:
                job.options(queue=queue)
        except InvalidInput as error:
            problems.append(f"has a wrong value: {error}")
        return [f'TASKS["{self.alias}"] {problem}' for problem in problems]


def _read_job(job_id: int) -> JobInfo:
    """Look in the caller's transaction last, since its snapshot may be old."""
    try:
        return app.jobs.get_sync(job_id)
    except NotFound:
        if (conn := database.transaction()) is None:
            raise
    return app.jobs.get_sync(job_id, conn=conn)
