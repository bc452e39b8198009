"""Counts of the live jobs, and whether any node would run them."""

from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.queue.db.statement import Statement, scalar
from stepwell.queue.jobs.states import State


@dataclass(frozen=True)
class LiveNode:
    """What a live node serves."""

    queues: list[str]
    workers: list[str]

    def handles(self, worker: str) -> bool:
        prefixes = tuple(name[:-1] for name in self.workers if name.endswith("*"))
        return worker in self.workers or worker.startswith(prefixes)


@dataclass(frozen=True)
class JobCount:
    queue: str
    worker: str
    state: State
    jobs: int
    age: float
    """Seconds since the oldest of these jobs fell due."""

    def is_served(self, live_nodes: Sequence[LiveNode]) -> bool:
        return any(self.queue in node.queues and node.handles(self.worker) for node in live_nodes)


@dataclass(frozen=True)
class HeldJobs:
    """The available jobs of a queue that is paused or limited."""

    held: int
    """How many available jobs the pause or a limit holds back."""
    age: float
    """Seconds since the oldest job that is not held back fell due."""


def held_jobs() -> Statement[dict[str, HeldJobs]]:
    return Statement(
        "select * from {schema}.holdups()",
        {},
        lambda rows: {r[0]: HeldJobs(*r[1:]) for r in rows},
    )


def live_nodes() -> Statement[list[LiveNode]]:
    return Statement(
        """
        select array(select jsonb_object_keys(queues)), workers from {schema}.nodes
        where expires_at > now()
        """,
        {},
        lambda rows: [LiveNode(*row) for row in rows],
    )


def job_counts() -> Statement[list[JobCount]]:
    """Counts the jobs by queue, worker and state. It reads every live job, and no history."""
    return Statement(
        """
        select queue, worker, {schema}.state_of(job), count(*),
               date_part('epoch', clock_timestamp() - min(run_at))
        from {schema}.live_jobs job
        group by 1, 2, 3
        order by 1, 2, 3
        """,
        {},
        lambda rows: [JobCount(*row) for row in rows],
    )


def has_overdue(queue: str, seconds: float) -> Statement[bool]:
    """Whether a job of the queue has been claimable for longer than `seconds`."""
    return Statement(
        """
        select exists (
            select from {schema}.live_jobs
            where queue = %(queue)s and token is null and waiting_for = 0 and rescues < 2
              and run_at < now() - make_interval(secs => %(seconds)s)
        )
        """,
        {"queue": queue, "seconds": seconds},
        scalar,
    )
