"""The job that ends the waits of a run that is steered or out of time. See `sql/waits.sql`."""

from stepwell.queue.db.statement import Statement, scalar
from stepwell.queue.jobs.returns import Snooze
from stepwell.runtime.app import App, core_of
from stepwell.runtime.job import Job

GRACE = 3.0
"""A wait that ends this soon after a message is not cut short, so that its work is not lost."""


def register_end_waits(app: App, agent: str, queue: str) -> None:
    database = core_of(app).database

    @app.worker(name=f"{agent}.end_waits", queue=queue)
    async def end_waits(job: Job, run: str) -> Snooze | None:
        pause = await database.run(_end_waits(run, database.notify))
        return None if pause is None else Snooze(pause)


def _end_waits(run_id: str, notify: bool) -> Statement[float | None]:
    return Statement(
        "select {schema}.end_waits(%(run)s, %(grace)s, %(notify)s)",
        {"run": run_id, "grace": GRACE, "notify": notify},
        scalar,
    )
