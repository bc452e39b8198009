"""Finds a job's trace, the jobs that it enqueued, and the subjects of a conversation's jobs."""

from stepwell.queue.admin.job_info import JobInfo
from stepwell.queue.db.statement import Statement, column

MOST = 100
_REACH = 5000


def successors(job: JobInfo) -> Statement[list[int]]:
    """Selects the ids of the jobs that `job` enqueued.

    No index has `parent_id`. Ids grow with time, so bisection finds the ids that were issued when
    the job began and when it ended, and only the ids near those two are searched. A job that was
    enqueued in the middle of a long attempt may be missed.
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


def runs_within(conversation_id: str) -> Statement[list[str]]:
    """Selects the ids of a conversation's runs, and those of its sub-agents at any depth."""
    return Statement(
        """
        with recursive family (id) as (
            select id from {schema}.runs where conversation_id = %(id)s
            union
            select sibling.id from family, lateral (
                select id from {schema}.runs where conversation_id = any(array(
                    select conversation_id from {schema}.runs where parent_run = family.id
                ))
                offset 0
            ) sibling
        )
        table family
        """,
        {"id": conversation_id},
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
