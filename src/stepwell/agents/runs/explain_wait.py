"""Explains why a run has not ended, for the error that `Run.result` raises on a timeout."""

from contextlib import suppress

import psycopg

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.admin import job_info
from stepwell.queue.admin.job_info import JobInfo
from stepwell.queue.db import waiting
from stepwell.queue.db.statement import Statement
from stepwell.runtime.connections.database import Database

_AWAITED = """
    select state, coalesce(
        awaiting[1], (select min(job_id) from {schema}.awaited_calls where run_id = run.id)
    ), (
        select min(tool) from {schema}.approvals
        where conversation_id = run.conversation_id and decided_as is null
    )
    from {schema}.runs run where id = %(id)s
"""


async def explain_wait(database: Database, run_id: str) -> str | None:
    """Describe what the run is waiting for. Returns None if that is not known within a second."""
    with suppress(TimeoutError, DatabaseUnavailable, psycopg.Error):
        async with waiting.timeout(1):
            match await database.run(Statement(_AWAITED, {"id": run_id}, list)):
                case [("queued", _, _)]:
                    return "it is queued behind an earlier run of its conversation"
                case [("running", _, str(tool))]:
                    return f"a call of {tool} waits for approval"
                case [("running", int(job_id), _)]:
                    for job in await database.run(job_info.get(job_id)):
                        return _described(job)
    return None


def _described(job: JobInfo) -> str:
    if job.state == "available":
        doing = f'waits for a node with a free slot in the queue "{job.queue}"'
    else:
        doing = f"is {job.state}"
    return f"{job.worker} {doing}" + (f", after {job.errors[-1]}" if job.errors else "")
