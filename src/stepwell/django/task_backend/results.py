"""A task's job, as the `TaskResult` that Django's users read."""

import builtins
from dataclasses import fields
from datetime import datetime
from typing import Any

import django.db
from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.exceptions import InvalidTask
from django.utils import timezone

from stepwell import JobError, JobInfo, errors
from stepwell.django.task_backend.lookup import find_task
from stepwell.django.task_backend.record import TaskRecord
from stepwell.django.task_names import PREFIX

_STATUSES = {
    "executing": TaskResultStatus.RUNNING,
    "completed": TaskResultStatus.SUCCESSFUL,
    "cancelled": TaskResultStatus.FAILED,
    "discarded": TaskResultStatus.FAILED,
}
_UNRAISED = {"Cancelled": errors.ClaimLost, "Rescued": errors.ClaimLost, "InvalidTask": InvalidTask}
"""The classes for errors that no task raised, by their stored type."""


def result_of(info: JobInfo, record: TaskRecord) -> TaskResult:
    """Raises `InvalidTask` if the job names no task."""
    task = as_enqueued(find_task(info.worker.removeprefix(PREFIX), record.import_permit), record)
    attempts = [record.attempts.get(number) for number in range(1, info.attempt + 1)]
    # A job that was retried after it had ended has no `started_at` until it runs again.
    latest = info.started_at or next((each.started_at for each in attempts[::-1] if each), None)
    status = _STATUSES.get(info.state, TaskResultStatus.READY)
    result = TaskResult(
        task=task,
        id=record.result_id(info.id),
        status=TaskResultStatus.FAILED if info.result_error else status,
        enqueued_at=_local(info.created_at),
        started_at=_local(record.started_at or latest),
        last_attempted_at=_local(latest),
        finished_at=_local(info.finished_at),
        args=info.args.get("args", []),
        kwargs=info.args.get("kwargs", {}),
        backend=task.backend,
        errors=[_task_error(error, record) for error in info.errors],
        worker_ids=[each.worker_id if each else "" for each in attempts],
    )
    if result.status == TaskResultStatus.SUCCESSFUL:
        _set(result, _return_value=info.result)
    return result


def mark_successful(result: TaskResult, value: object) -> None:
    _set(
        result, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now(), _return_value=value
    )


def as_enqueued(task: Task, record: TaskRecord) -> Task:
    """Like `task.using`, but not validated: the settings may have changed since the enqueue."""
    copy = object.__new__(type(task))
    _set(copy, **{field.name: getattr(task, field.name) for field in fields(task)})
    chosen = {"backend", "queue_name", "priority", "run_after"}
    _set(copy, **record.model_dump(include=chosen, exclude_none=True))
    return copy


def class_path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _task_error(error: JobError, record: TaskRecord) -> TaskError:
    attempt = record.attempts.get(error.attempt)
    path = attempt.exception_class_path if attempt else None
    if path is None or not path.endswith(f".{error.type}"):
        path = class_path(_UNRAISED.get(error.type) or _well_known(error.type))
    return TaskError(exception_class_path=path, traceback=error.traceback or f"{error}\n")


def _well_known(name: str) -> type:
    """Return the class of an error from outside the task, such as a timeout or a failed commit."""
    for module in (builtins, django.db, errors):
        if isinstance(kind := vars(module).get(name), type) and issubclass(kind, BaseException):
            return kind
    return Exception


def _local(moment: datetime | None) -> datetime | None:
    # Without USE_TZ, a time that was read through Django's connection is naive already.
    if moment is None or settings.USE_TZ or moment.tzinfo is None:
        return moment
    naive: datetime = timezone.make_naive(moment, timezone.get_default_timezone())
    return naive


def _set(frozen: object, **values: Any) -> None:
    for name, value in values.items():
        object.__setattr__(frozen, name, value)
