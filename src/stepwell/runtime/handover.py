"""A job that an app gives to its own idle node, which inserts and claims it in one commit."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import psycopg

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.new_job import JobRef

# These may wait for a lock, or could not start now anyway.
_RULED_OUT = frozenset({"unique", "sequence", "at", "delay"})
_LARGEST_ARGUMENTS = 2**14


class Handover:
    def __init__(self, spec: Mapping[str, Any]) -> None:
        self.spec = spec
        self.answer: asyncio.Future[JobRef | None] = asyncio.get_running_loop().create_future()
        """None if the job was certainly not inserted, and has to be enqueued the usual way."""

    @staticmethod
    def suits(spec: Mapping[str, Any]) -> bool:
        return _RULED_OUT.isdisjoint(spec) and len(spec["args"]) <= _LARGEST_ARGUMENTS

    def settle(self, job_id: int | None) -> None:
        if not self.answer.done():  # The caller may have been cancelled.
            self.answer.set_result(None if job_id is None else JobRef(job_id, False))

    @contextmanager
    def under_way(self) -> Iterator[None]:
        """Around its statement. With no reply it may have committed, so it is never sent again."""
        try:
            yield
        except BaseException as error:
            if not (is_refusal(error) or self.answer.done()):
                stopped = DatabaseUnavailable("the node stopped during this enqueue")
                self.answer.set_exception(error if isinstance(error, Exception) else stopped)
            raise


def is_refusal(error: BaseException) -> bool:
    """Whether the server answered by rolling the statement back."""
    return isinstance(error, psycopg.Error) and error.diag.severity_nonlocalized == "ERROR"
