"""Reading jobs."""

import json
import math
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from stepwell.queue.db.statement import Rows, Statement
from stepwell.queue.jobs.job_error import JobError
from stepwell.queue.jobs.states import State


@dataclass(frozen=True)
class JobInfo:
    """A job as it stood when it was read: one row of the `jobs` view."""

    id: int
    worker: str
    queue: str
    state: State
    priority: int
    attempt: int
    max_attempts: int
    args: dict[str, Any]
    """`{"$unreadable": TEXT}` if SQL stored JSON that Python cannot hold, such as 1e400."""
    result: Any
    errors: list[JobError]
    tags: list[str]
    meta: dict[str, Any]
    progress: Any
    parent_id: int | None
    created_at: datetime
    due_at: datetime | None
    """The tick that a cron job is for."""
    run_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    workflow_id: int | None
    sequence: str | None
    awaiting: str | None
    """The signal that the job is waiting for."""


_NAMES = [column.name for column in fields(JobInfo)]
_JSON = ("args", "result", "errors", "meta", "progress")

# JSON columns are read as text, because the application may have given psycopg a JSON parser that
# refuses surrogates.
JOB_COLUMNS = ", ".join(f"{name}::text" if name in _JSON else name for name in _NAMES)


def read_jobs(rows: Rows) -> list[JobInfo]:
    jobs = []
    for row in rows:
        values = dict(zip(_NAMES, row, strict=True))
        values.update({name: _shown(values[name] or "null") for name in _JSON})
        values["errors"] = [
            JobError(**{**error, "at": datetime.fromisoformat(error["at"])})
            for error in values["errors"]
        ]
        jobs.append(JobInfo(**values))
    return jobs


def get(job_id: int) -> Statement[list[JobInfo]]:
    return Statement(
        f"select {JOB_COLUMNS} from {{schema}}.jobs where id = %(id)s", {"id": job_id}, read_jobs
    )


def ended(job_ids: list[int]) -> Statement[dict[int, JobInfo | None]]:
    """Returns the jobs that are no longer live, by id. A job that does not exist maps to None."""
    return Statement(
        f"""
        select wanted, job.*
        from (select unnest(%(ids)s::bigint[])
              except select job_id from {{schema}}.tokens_of(%(ids)s::bigint[])) gone (wanted)
        left join lateral (
            select {JOB_COLUMNS} from {{schema}}.jobs
            where id = wanted and finished_at is not null limit 1
        ) job on true
        """,
        {"ids": job_ids},
        lambda rows: {row[0]: row[1] and read_jobs([row[1:]])[0] for row in rows},
    )


def _shown(text: str) -> Any:
    """Parse stored JSON, or return it as `{"$unreadable": text}` if Python cannot hold it.

    SQL can enqueue such JSON, and an operator needs to be able to inspect that job.
    """
    try:
        return _decoder.decode(text)
    except (ValueError, RecursionError):
        return {"$unreadable": text}


def _finite(text: str) -> float:
    if math.isinf(value := float(text)):
        raise ValueError(text)
    return value


_decoder = json.JSONDecoder(parse_float=_finite)
