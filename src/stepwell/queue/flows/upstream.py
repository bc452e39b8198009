"""What a job can read about the other jobs in its workflow."""

import json
from dataclasses import dataclass
from typing import Any

from stepwell.queue import checks
from stepwell.queue.db.statement import Statement
from stepwell.queue.encryption.keyring import Keyring
from stepwell.queue.jobs.states import State

PAGE = 1000


@dataclass(frozen=True, slots=True)
class Upstream:
    """A job of the same workflow that has ended. Its `result` is None unless it completed."""

    id: int
    name: str | None
    worker: str
    state: State
    result: Any


def page(job_id: int, after: int, keyring: Keyring | None) -> Statement[list[Upstream]]:
    return _read(job_id, None, after, keyring)


def named(job_id: int, name: str, keyring: Keyring | None) -> Statement[list[Upstream]]:
    return _read(job_id, checks.name("a job's name", name), 0, keyring)


def _read(
    job_id: int, name: str | None, after: int, keyring: Keyring | None
) -> Statement[list[Upstream]]:
    def opened(result: str | None) -> Any:
        # Only an encrypted job is given a keyring. An unencrypted job could copy the decrypted
        # result into its own row.
        value = json.loads(result or "null")
        return keyring.reveal(value) if keyring else value

    return Statement(
        "select * from {schema}.upstream_of(%(id)s, %(name)s, %(after)s, %(limit)s)",
        {"id": job_id, "name": name, "after": after, "limit": PAGE},
        lambda rows: [
            Upstream(found, its_name, worker, state, opened(result))
            for found, its_name, worker, state, result in rows
        ],
    )
