"""What operators do to jobs."""

from typing import Literal

from stepwell.queue.db.statement import Statement, scalar

Change = Literal["cancel", "retry", "delete"]


def change(how: Change, job_ids: list[int], notify: bool) -> Statement[list[int]]:
    """Cancels, retries or deletes jobs, and returns the ids of the jobs that it changed."""
    return Statement(
        f"select {{schema}}.{how}_jobs(%(ids)s::bigint[], %(notify)s)",
        {"ids": job_ids, "notify": notify},
        scalar,
    )
