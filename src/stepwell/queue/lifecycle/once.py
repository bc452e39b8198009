"""Recognising a call of `enqueue_once` that an earlier attempt has made.

The order of the calls is not enough: an attempt that resumes from a checkpoint begins with a later
call. Nor are the job's arguments, which may hold the time. So a call has a name for each, and is a
repeat if an earlier call had either name.
"""

import hashlib
from collections import Counter
from typing import NamedTuple

from stepwell.queue.encryption.keyring import Keyring
from stepwell.queue.jobs.new_job import NewJob


class Call(NamedTuple):
    position: int
    names: list[str]


class Calls:
    """The calls of one attempt."""

    def __init__(self) -> None:
        self._made: Counter[str] = Counter()
        self._count = 0

    def add(self, job: NewJob, checkpoint: str | None, keyring: Keyring | None) -> Call:
        """Name the next call. `keyring` is that of the running job, if it is encrypted."""
        keyring = keyring or job.spec.get("keyring")
        names = []
        for text in (f"args {job.spec['args']}", f"checkpoint {checkpoint}"):
            text = f"{job.worker}\n{text}"
            digest = keyring.digest(text) if keyring else hashlib.sha256(text.encode()).hexdigest()
            self._made[digest] += 1
            names.append(f"{digest[:24]} {self._made[digest]}")
        self._count += 1
        return Call(self._count - 1, names)
