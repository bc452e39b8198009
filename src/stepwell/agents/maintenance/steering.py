"""The job that lets a steering message reach a run that sleeps or waits for its children."""

from stepwell.queue.db.statement import Statement, scalar
from stepwell.queue.jobs.returns import Snooze
from stepwell.runtime.app import App, core_of
from stepwell.runtime.job import Job

GRACE = 3.0
"""A wait that ends this soon after the message is not cut short, so that its work is not lost."""


def register_steering(app: App, agent: str, queue: str) -> None:
    """The SQL function `steer_or_interrupt` enqueues this worker's jobs."""
    database = core_of(app).database

    @app.worker(name=f"{agent}.steer", queue=queue)
    async def steer(job: Job, run: str) -> Snooze | None:
        queued_for = await database.run(_end_waits(run, database.notify))
        return None if queued_for is None else Snooze(min(max(queued_for / 2, 0.25), 5))


def _end_waits(run_id: str, notify: bool) -> Statement[float | None]:
    return Statement(
        "select {schema}.end_waits(%(run)s, %(grace)s, %(notify)s)",
        {"run": run_id, "grace": GRACE, "notify": notify},
        scalar,
    )
