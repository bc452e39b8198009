"""Finds the jobs that made a workflow fail, as opposed to those that were cancelled for it."""

from stepwell.queue.admin.job_conditions import FAILING_IN
from stepwell.queue.db.statement import Statement, column, scalar

MOST = 10


def causes(workflow_id: int) -> Statement[list[int]]:
    """Selects discarded jobs first, then retrying ones, then those cancelled for no other job."""
    return Statement(
        f"""
        select job_id from {{schema}}.workflow_jobs member, lateral (
            select 2 as place from {{schema}}.live_jobs
            where id = member.job_id and {FAILING_IN["live_jobs"]}
            union all
            select case state when 'discarded' then 1 else 3 end
            from {{schema}}.finished_jobs_held
            where id = member.job_id and (
                state = 'discarded' or state = 'cancelled' and not member.callback and not (
                    needs_success and exists (
                        select from {{schema}}.finished_jobs_held need
                        where need.id = any({{schema}}.needs_of(member.job_id))
                          and need.state <> 'completed'
                        offset 0
                    )
                )
            )
            offset 0
        ) job
        where workflow_id = %(id)s order by place, job_id limit {MOST}
        """,
        {"id": workflow_id},
        column,
    )


def has_failed_jobs(workflow_id: int) -> Statement[bool]:
    """Tells without counting the workflow's jobs."""
    query = """
        select exists (select from {schema}.workflows where id = %(id)s and ending <> 'completed')
    """
    return Statement(query, {"id": workflow_id}, scalar)
