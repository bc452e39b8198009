"""What Django knows of a task and a job has no column for. It is kept in the job's `meta`."""

import hmac
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Self

from pydantic import BaseModel, ValidationError

_KEY = "django_task"
_ATTEMPTS_KEPT = 20  # As many as a job keeps errors.


class TaskAttempt(BaseModel):
    worker_id: str
    started_at: datetime
    exception_class_path: str | None = None


class TaskRecord(BaseModel):
    """Each field has a default, for a job that was enqueued by name."""

    backend: str | None = None
    queue_name: str | None = None
    priority: int | None = None
    run_after: datetime | timedelta | None = None
    nonce: str | None = None
    """The key for the part of the result's id that cannot be guessed."""
    import_permit: str | None = None
    started_at: datetime | None = None
    attempts: dict[int, TaskAttempt] = {}

    @classmethod
    def read(cls, meta: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(meta.get(_KEY, {}))
        except ValidationError:
            return cls()

    def added_to(self, meta: Mapping[str, Any]) -> dict[str, Any]:
        return {**meta, _KEY: self.model_dump(mode="json", exclude_defaults=True)}

    def begin(self, number: int, attempt: TaskAttempt) -> None:
        self.started_at = self.started_at or attempt.started_at
        self.attempts = {
            n: each for n, each in self.attempts.items() if n > number - _ATTEMPTS_KEPT
        }
        self.attempts[number] = attempt

    def result_id(self, job_id: int) -> str:
        if not self.nonce:
            return str(job_id)
        # All the jobs of one schedule have the same nonce, so no id may reveal it.
        digest = hmac.digest(self.nonce.encode(), b"%d" % job_id, "sha256")
        return f"{job_id}-{digest[:16].hex()}"
