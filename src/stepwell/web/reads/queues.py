"""The queues, with their live jobs as last counted."""

from dataclasses import dataclass

from stepwell.queue.admin import queue_admin
from stepwell.queue.admin.queue_admin import QueueInfo
from stepwell.queue.jobs.states import ENDED, STATES, State
from stepwell.queue.limits.queue_limits import Limits
from stepwell.queue.storage.backlog import JobCount
from stepwell.runtime.connections.database import Database

LIVE: list[State] = [state for state in STATES if state not in ENDED]


@dataclass(frozen=True)
class QueueStatus:
    name: str
    paused: bool
    limit: int | None
    """Per node, if it has been scaled."""
    limits: Limits
    overridden: tuple[str, ...]
    """Those of `limits` that an operator has set."""
    nodes: int
    slots: int
    counts: dict[State, int] | None
    """Of live jobs. Null while a large backlog is being counted."""
    oldest_wait: float | None
    """For how many seconds the oldest available job has been due."""


async def statuses(database: Database, job_counts: list[JobCount] | None) -> list[QueueStatus]:
    known = {queue.name: queue for queue in await database.run(queue_admin.describe(counted=False))}
    by_queue: dict[str, list[JobCount]] = {name: [] for name in known}
    for count in job_counts or ():
        by_queue.setdefault(count.queue, []).append(count)
    return [
        _status(name, known.get(name), None if job_counts is None else by_queue[name])
        for name in sorted(by_queue)
    ]


def count(job_counts: list[JobCount]) -> dict[State, int]:
    counts = dict.fromkeys(LIVE, 0)
    for count in job_counts:
        counts[count.state] += count.jobs
    return counts


def _status(name: str, info: QueueInfo | None, job_counts: list[JobCount] | None) -> QueueStatus:
    counts = None if job_counts is None else count(job_counts)
    wait = max(
        (count.age for count in job_counts or () if count.state == "available"), default=None
    )
    if info is None:
        return QueueStatus(name, False, None, Limits(), (), 0, 0, counts, wait)
    return QueueStatus(
        name,
        info.paused,
        info.limit,
        info.limits,
        info.overridden,
        info.nodes,
        info.slots,
        counts,
        wait,
    )
