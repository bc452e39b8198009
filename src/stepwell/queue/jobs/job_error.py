"""The record of what went wrong in an attempt."""

import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from stepwell.queue.json_text import clean

MAX_MESSAGE_LENGTH = 16_000
MAX_TRACEBACK_LENGTH = 16_000


@dataclass(frozen=True)
class JobError:
    """Why an attempt failed, or why the job was rescued or cancelled. A job keeps its last 20."""

    attempt: int
    at: datetime
    type: str
    message: str
    traceback: str = ""

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


@dataclass(frozen=True)
class Ended:
    """The cancelled or discarded job that a follow-up worker receives as its `ended` argument."""

    id: int
    worker: str
    args: dict[str, Any]
    state: Literal["cancelled", "discarded"]
    error: JobError


def read(stored: Mapping[str, Any]) -> JobError:
    return JobError(**{**stored, "at": datetime.fromisoformat(stored["at"])})


def note(kind: str, message: str) -> dict[str, str]:
    return {"type": clean(kind, 200), "message": clean(message, MAX_MESSAGE_LENGTH)}


def describe(error: BaseException) -> dict[str, str]:
    # TracebackException copes with an exception whose own __str__ raises.
    report = traceback.TracebackException.from_exception(error, limit=-50)
    trace = clean("".join(report.format()), MAX_TRACEBACK_LENGTH)
    return {**note(type(error).__name__, str(report)), "traceback": trace}
