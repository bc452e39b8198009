"""Finds a job's trace, and the jobs that it enqueued, without an index on `parent_id`."""

from stepwell.queue.admin.job_info import JobInfo
from stepwell.queue.db.statement import Statement, column

MOST = 100
_REACH = 5000


def successors(job: JobInfo) -> Statement[list[int]]:
    """Selects the ids of the jobs that `job` enqueued.

    Ids grow with time, so bisection finds the ids that were issued when the job began and when it
    ended, and only the ids near those two are searched. A job that was enqueued in the middle of a
    long attempt may be missed.
    """
    return Statement(
        f"""
        with recursive bisection (moment, low, high) as (
            select moment, %(id)s::bigint, {{schema}}.newest_job_id()
            from unnest(%(moments)s::timestamptz[]) moment
            union all
            select moment, case when early then middle else low end,
                   case when early then high else middle end
            from bisection, lateral (select low + (high - low) / 2 as middle) halved, lateral (
                select coalesce((
                    select created_at < moment from (
                        (select id, created_at from {{schema}}.live_jobs
                         where id >= middle and id < high order by id limit 1)
                        union all
                        (select id, created_at from {{schema}}.finished_jobs
                         where id >= middle and id < high order by id limit 1)
                    ) nearest order by id limit 1
                ), false) as early offset 0
            ) probe
            where high - low > {_REACH}
        )
        select distinct child.id
        from (select distinct low from bisection where high - low <= {_REACH}) found, lateral (
            select id, parent_id from (
                (select id, parent_id from {{schema}}.live_jobs
                 where id > greatest(low - {_REACH}, %(id)s) order by id limit {3 * _REACH})
                union all
                (select id, parent_id from {{schema}}.finished_jobs
                 where id > greatest(low - {_REACH}, %(id)s) order by id limit {3 * _REACH})
            ) near
        ) child
        where parent_id = %(id)s
        order by 1
        limit {MOST}
        """,
        {"id": job.id, "moments": [at for at in (job.started_at, job.finished_at) if at]},
        column,
    )


def trace_id(job_id: int) -> Statement[str | None]:
    return Statement(
        """
        select split_part(trace, '-', 2) from {schema}.live_jobs where id = %(id)s
        union all
        select split_part(trace, '-', 2) from {schema}.finished_jobs where id = %(id)s
        """,
        {"id": job_id},
        lambda rows: rows[0][0] if rows else None,
    )
