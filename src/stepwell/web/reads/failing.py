"""The jobs that are failing, counted by queue, worker and kind of error."""

from dataclasses import dataclass
from datetime import datetime

from stepwell.queue.admin.job_conditions import ERROR_KIND, FAILING_IN
from stepwell.queue.db.statement import Rows, Statement

MOST_COUNTED = 100_000


@dataclass(frozen=True)
class FailingGroup:
    queue: str
    worker: str
    error: str
    """The type of the jobs' last error."""
    retrying: int
    discarded: int
    last_failed_at: datetime
    newest_job: int


@dataclass(frozen=True)
class FailingJobs:
    groups: list[FailingGroup]
    exact: bool
    """False if there were too many jobs to count them all."""


def count() -> Statement[FailingJobs]:
    """Counts with the filter's own conditions, so that a count and its list agree."""
    columns = f"""id, queue, worker, {ERROR_KIND} as error,
                  (errors -> -1 ->> 'at')::timestamptz as at"""
    return Statement(
        f"""
        select queue, worker, error, count(*) filter (where is_live),
               count(*) filter (where not is_live), max(at), max(id)
        from (
            (select {columns}, true as is_live from {{schema}}.live_jobs
             where {FAILING_IN["live_jobs"]} limit {MOST_COUNTED})
            union all
            (select {columns}, false from {{schema}}.finished_jobs
             where {FAILING_IN["finished_jobs"]} order by id desc limit {MOST_COUNTED})
        ) failing
        group by 1, 2, 3 order by count(*) desc, 1, 2, 3
        """,
        {},
        _read,
    )


def _read(rows: Rows) -> FailingJobs:
    groups = [FailingGroup(*row) for row in rows]
    most = max(sum(each.retrying for each in groups), sum(each.discarded for each in groups))
    return FailingJobs(groups, most < MOST_COUNTED)
