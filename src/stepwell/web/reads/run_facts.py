"""What a conversation's page shows of its runs beyond their records."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from stepwell.queue.db.statement import Rows, Statement, column
from stepwell.queue.jobs.states import State


@dataclass(frozen=True)
class ChildJobs:
    """The children of a run's fan-outs that have one worker and state, and have begun no run."""

    worker: str
    state: State
    count: int
    first_id: int
    created_at: datetime


def child_jobs(run_ids: list[str]) -> Statement[dict[str, list[ChildJobs]]]:
    def read(rows: Rows) -> dict[str, list[ChildJobs]]:
        found = defaultdict(list)
        for run_id, *group in rows:
            found[run_id].append(ChildJobs(*group))
        return found

    return Statement(
        """
        select run.id, worker, job.state, count(*), min(job.id), min(job.created_at)
        from {schema}.runs run, lateral (
            select id, worker, {schema}.state_of(live) as state, created_at, join_ids
            from {schema}.live_jobs live where subject = run.id collate "C"
            union all
            select id, worker, state, created_at, join_ids
            from {schema}.finished_jobs where subject = run.id collate "C"
            offset 0
        ) job
        where run.id = any(%(ids)s) and join_job is not null and join_ids is not null
          and job.id is distinct from run.job_id
        group by run.id, worker, job.state
        order by job.state <> 'discarded', min(job.id)
        """,
        {"ids": run_ids},
        read,
    )


def requests_to(child_ids: list[str]) -> Statement[dict[str, str]]:
    """The start of what each child was asked, which tells the children of one agent apart."""
    return Statement(
        """
        select id, (
            select left({schema}.readable_body(body) ->> 'text', 100) from {schema}.messages
            where conversation_id = run.conversation_id and position = 0
        )
        from {schema}.runs run where id = any(%(ids)s)
        """,
        {"ids": child_ids},
        lambda rows: {run_id: text or "" for run_id, text in rows},
    )


def failed_turns(run_ids: list[str]) -> Statement[dict[str, int]]:
    """For each run that a turn's model has failed: the transcript's length at its end."""
    return Statement(
        """
        select id, length from {schema}.runs run
        where id = any(%(ids)s) and reason in ('model', 'output') and guarded is not true
          and (
              select true from {schema}.finished_jobs
              where subject = run.id collate "C" and state = 'discarded' and follow_up is not null
                and worker ~ '\\.step\\.|\\.compact$'
              limit 1
          ) is null
        """,
        {"ids": run_ids},
        lambda rows: {row[0]: row[1] for row in rows},
    )


def activities(run_ids: list[str]) -> Statement[dict[str, str]]:
    """What each of these running runs is doing, as `ConversationInfo.activity` says it."""
    query = "select id, activity from unnest(%(ids)s::text[]) id, {schema}.run_activity(id)"
    return Statement(query, {"ids": run_ids}, lambda rows: {row[0]: row[1] for row in rows})


def kept_approvals(conversation_id: str) -> Statement[list[str]]:
    """The open approvals that a new message leaves open, unless it interrupts."""
    query = """
        select id from {schema}.approvals
        where conversation_id = %(id)s and decided_as is null and on_message = 'keep'
    """
    return Statement(query, {"id": conversation_id}, column)
