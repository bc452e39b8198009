"""The row that each job writes, which must exist once if it completes and otherwise never."""

import json
import time
import zlib
from typing import Any

from stepwell import Job

DEFAULT_LEVEL = "repeatable read"
"""The database's default. A job's transaction has it without asking."""
_LOWER_LEVEL = "read committed"
LEVELS = (DEFAULT_LEVEL, _LOWER_LEVEL)
ORM_WRITERS = (
    *("async_psycopg", "async_asyncpg", "plain_psycopg", "plain_psycopg2"),
    *("django_psycopg", "django_psycopg2"),
)
"""SQLAlchemy's sessions and Django, on each driver. Each is the name of a worker and of a tool."""
LOWER = f"set transaction isolation level {_LOWER_LEVEL}"
_INSERT = """
insert into faults.effects (key, job_id, token, began, ended, note)
values (%(key)s, %(job_id)s, %(token)s, %(began)s, %(ended)s, %(note)s)
"""


def level_for(key: str) -> str:
    """A third of the jobs lower their level, so that the two ways to finish meet each other."""
    return DEFAULT_LEVEL if zlib.crc32(key.encode()) % 3 else _LOWER_LEVEL


def attach(job: Job, key: str, began: float | None = None) -> None:
    """Write it in the group's commit."""
    job.attach("record_effects", row(job, key, began))


async def write(job: Job, key: str, note: object = None) -> None:
    """Write it in the job's own transaction, which takes its snapshot now.

    A step's `note` is what it was given to read.
    """
    conn = await job.transaction()
    if level_for(key) != DEFAULT_LEVEL:
        await conn.execute(LOWER)
    stored = None if note is None else json.dumps(note)
    await conn.execute(_INSERT, row(job, key) | {"note": stored})


def write_sync(job: Job, key: str) -> None:
    conn = job.transaction_sync()
    if level_for(key) != DEFAULT_LEVEL:
        conn.execute(LOWER)
    conn.execute(_INSERT, row(job, key) | {"note": None})


async def write_or_attach(job: Job, key: str) -> None:
    """Half of the jobs do each."""
    if zlib.crc32(key.encode()) % 2:
        await write(job, key)
    else:
        attach(job, key)


def row(job: Job, key: str, began: float | None = None) -> dict[str, Any]:
    # The token is no public name, but only it tells one claim of a job from another.
    token = job._claim.token
    return {"key": key, "job_id": job.id, "token": token, "began": began, "ended": time.time()}
