"""What the pages show of jobs beyond their records."""

from collections.abc import Iterable
from dataclasses import dataclass

from stepwell.queue.db.statement import Statement

LEFT_BEHIND = (
    "{schema}.is_left_behind(id, worker, coalesce(follow_up ->> 'worker', ''), subject) is true"
)
"""The condition on an ended job that its run no longer awaits it."""

_AWAITED = {"approval": "approval", "child": "its sub-agent", "run": "its run"}


@dataclass(frozen=True)
class JobFacts:
    name: str | None
    """Its name in its workflow."""
    awaits: str | None
    """What it waits for, if its due time says only when it will look again."""
    left_by: str | None
    """The run that has gone on without it, so that a retry would only cancel it."""


def of(job_ids: Iterable[int]) -> Statement[dict[int, JobFacts]]:
    return Statement(
        f"""
        select id, (
            select name from {{schema}}.workflow_jobs
            where workflow_id = job.workflow_id and job_id = job.id
        ), awaits, left_by
        from (
            select id, workflow_id, null as left_by, case
                when token is null and awaiting is not null and run_at > now() then wait_reason
            end as awaits
            from {{schema}}.live_jobs where id = any(%(ids)s::bigint[])
            union all
            select id, workflow_id, case when {LEFT_BEHIND} then subject end, null
            from {{schema}}.finished_jobs where id = any(%(ids)s::bigint[])
        ) job
        """,
        {"ids": list(job_ids)},
        lambda rows: {row[0]: JobFacts(row[1], _AWAITED.get(row[2]), row[3]) for row in rows},
    )
