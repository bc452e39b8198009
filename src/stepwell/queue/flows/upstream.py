"""What a job can read about the jobs that it waited for, and the others in its workflow."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from stepwell.errors import ClaimLost, ResultNotStored
from stepwell.queue import checks
from stepwell.queue.db.statement import Statement, column
from stepwell.queue.encryption.keyring import Keyring
from stepwell.queue.jobs import job_error
from stepwell.queue.jobs.guarded_fields import JobRecord, guarded
from stepwell.queue.jobs.job_error import JobError
from stepwell.queue.jobs.states import State

PAGE = 1000

Run = Callable[[Statement[Any]], Awaitable[Any]]


@guarded("result")
@dataclass(frozen=True, eq=False, repr=False)
class Upstream(JobRecord):
    """A job that was waited for, and has ended. Its `result` is None unless it completed."""

    id: int
    name: str | None
    """Its name in the workflow, if it has one."""
    worker: str
    state: State
    result: Any
    """Reading this raises `ResultNotStored` if there is a `result_error`."""
    result_error: JobError | None = None
    """Why the job has no result, although it completed: it could not be stored, or was erased."""


async def in_workflow(run: Run, job_id: int, keyring: Keyring | None) -> list[Upstream]:
    jobs: list[Upstream] = []
    while True:
        page = await _page(run, job_id, None, jobs[-1].id if jobs else 0, keyring)
        jobs += page
        if len(page) < PAGE:
            return jobs


async def in_join(run: Run, job_id: int, keyring: Keyring | None) -> list[Upstream]:
    """Return an entry for each job that was given to `Next` with this job as its `then=`."""
    jobs: list[Upstream] = []
    size, after = await _join_size(run, job_id), 0
    while len(jobs) < size and (page := await run(_join_page(job_id, after))):
        for place, found, worker, state, result, error, large in page:
            if large is not None:
                if not (fetched := await run(_large_join_result(place, large))):
                    break  # It was erased in the meantime, so read on from it.
                (result,) = fetched
            jobs.append(Upstream(found, None, worker, state, *_opened(result, error, keyring)))
            after = place
    if len(jobs) < size:
        await _join_size(run, job_id)  # The results also go when this job is deleted.
        raise ResultNotStored(
            f"job {job_id} was enqueued before stepwell was upgraded, when no results were kept "
            "for then= jobs: enqueue its work again"
        )
    return jobs


async def named_job(run: Run, job_id: int, name: str, keyring: Keyring | None) -> list[Upstream]:
    return await _page(run, job_id, checks.name("a job's name", name), 0, keyring)


async def _page(
    run: Run, job_id: int, name: str | None, after: int, keyring: Keyring | None
) -> list[Upstream]:
    """Read one page. Each large result takes a statement of its own, so that others can pass."""
    statement = Statement(
        """
        select id, name, worker, state, case when size is null then result::text end,
               error::text, finished_at, size
        from {schema}.upstream_jobs(%(id)s, %(name)s, %(after)s, %(limit)s),
             {schema}.size_if_large(result) size
        order by id
        """,
        {"id": job_id, "name": name, "after": after, "limit": PAGE},
        list,
    )
    jobs = []
    for found, its_name, worker, state, result, error, finished_at, size in await run(statement):
        if size is not None:
            if not (fetched := await run(_large_result(found, finished_at, size))):
                # It was retried, deleted or erased in the meantime.
                return await _page(run, job_id, name, after, keyring)
            (result,) = fetched
        jobs.append(Upstream(found, its_name, worker, state, *_opened(result, error, keyring)))
    return jobs


def _large_result(job_id: int, finished_at: datetime, size: int) -> Statement[list[str]]:
    return Statement(
        "select result::text from {schema}.finished_jobs"
        " where id = %(id)s and expires_at = 'infinity' and finished_at = %(at)s"
        " and result is not null",
        {"id": job_id, "at": finished_at},
        column,
        size,
    )


async def _join_size(run: Run, job_id: int) -> int:
    sizes: list[int] = await run(
        Statement(
            "select coalesce(join_size, 0) from {schema}.live_jobs where id = %(id)s",
            {"id": job_id},
            column,
        )
    )
    if not sizes:
        raise ClaimLost(f"job {job_id} has ended, so this attempt cannot read its upstream jobs")
    return sizes[0]


def _join_page(job_id: int, after: int) -> Statement[list[Any]]:
    return Statement(
        """
        select id, job_id, worker, state, case when size is null then result::text end,
               error::text, size
        from {schema}.join_results_of(%(id)s, %(after)s, %(limit)s),
             {schema}.size_if_large(result) size
        order by id
        """,
        {"id": job_id, "after": after, "limit": PAGE},
        list,
    )


def _large_join_result(place: int, size: int) -> Statement[list[str]]:
    return Statement(
        "select result::text from {schema}.join_results where id = %(id)s and result is not null",
        {"id": place},
        column,
        size,
    )


def _opened(
    result: str | None, error: str | None, keyring: Keyring | None
) -> tuple[Any, JobError | None]:
    # Only an encrypted job is given a keyring. An unencrypted job could copy the decrypted
    # result into its own row.
    if error is not None:
        stored = json.loads(error)
        return None, job_error.read(keyring.reveal_error(stored) if keyring else stored)
    value = json.loads(result or "null")
    return keyring.reveal(value) if keyring else value, None
