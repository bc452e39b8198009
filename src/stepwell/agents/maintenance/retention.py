"""Deleting an agent's idle conversations: a cron entry begins a chain of short jobs."""

from stepwell.queue.db.statement import Statement
from stepwell.queue.jobs.returns import Next
from stepwell.queue.storage import clock
from stepwell.runtime.app import App, core_of
from stepwell.runtime.job import Job
from stepwell.runtime.maintenance.clock_watch import ClockWatch

BATCH = 500
_DAY = 86_400


def schedule_pruning(app: App, agent: str, queue: str, keep: float, watch: ClockWatch) -> None:
    name, database = f"{agent}.prune", core_of(app).database

    # `keep` is not a job argument, so that a job from before a deploy cannot apply a shorter
    # period. Each job passes the unique key to the next, so cron begins no chain while one is under
    # way.
    @app.worker(name=name, queue=queue, max_attempts=3)
    async def prune(job: Job, after: str = "") -> Next | int:
        watch.observe(await database.run(clock.read()))
        if watch.is_suspect:
            return 0
        pruned, reached = await database.run(_prune(agent, keep, after))
        if reached is None:
            return pruned
        return Next(prune.new(after=reached).options(unique=name), result=pruned)

    app.cron("* * * * *" if keep < _DAY else "17 * * * *", prune.new().options(unique=name))


def _prune(agent: str, keep: float, after: str) -> Statement[tuple[int, str | None]]:
    return Statement(
        "select * from {schema}.prune_conversations(%(agent)s, %(keep)s, %(after)s, %(limit)s)",
        {"agent": agent, "keep": keep, "after": after, "limit": BATCH},
        lambda rows: (rows[0][0], rows[0][1]),
    )
