"""What an observed attempt shares with the code that runs inside it."""

from contextvars import ContextVar
from typing import Any

Notes = dict[str, Any]

partition: ContextVar[str | None] = ContextVar("stepwell.partition", default=None)
"""The job's partition, which the spans inside the attempt carry too."""

notes: ContextVar[Notes | None] = ContextVar("stepwell.notes", default=None)
"""What the worker has found out for a span that its node records after the commit."""


def enter(job_partition: str | None, job_notes: Notes) -> None:
    partition.set(job_partition)
    notes.set(job_notes)
