"""Cancelling a run, and interrupting the jobs that it awaited."""

from stepwell.agents.runs import store
from stepwell.queue.admin import job_admin
from stepwell.runtime.connections.database import Database


async def cancel_run(database: Database, run_id: str, detail: str) -> str | None:
    """Returns the state that the run was in, or None if there is no such run."""
    was, job_ids = await database.run(store.cancel(run_id, database.notify, detail))
    await cancel_jobs(database, job_ids)
    database.wake_key(store.ended, run_id)
    return was


async def cancel_jobs(database: Database, job_ids: list[int]) -> None:
    """Cancel jobs in a separate commit, since jobs are locked before conversations, never after."""
    if job_ids:
        await database.run(job_admin.change("cancel", job_ids, database.notify))
