"""The queues, with their live jobs as last counted."""

from dataclasses import dataclass

from stepwell.queue.admin import queue_admin
from stepwell.queue.admin.queue_admin import QueueInfo
from stepwell.queue.jobs.states import ENDED, STATES, State
from stepwell.queue.limits.queue_limits import Limits
from stepwell.queue.storage.backlog import Pile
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


async def statuses(database: Database, piles: list[Pile] | None) -> list[QueueStatus]:
    known = {queue.name: queue for queue in await database.run(queue_admin.describe(counted=False))}
    by_queue: dict[str, list[Pile]] = {name: [] for name in known}
    for pile in piles or ():
        by_queue.setdefault(pile.queue, []).append(pile)
    return [
        _status(name, known.get(name), None if piles is None else by_queue[name])
        for name in sorted(by_queue)
    ]


def count(piles: list[Pile]) -> dict[State, int]:
    counts = dict.fromkeys(LIVE, 0)
    for pile in piles:
        counts[pile.state] += pile.jobs
    return counts


def _status(name: str, info: QueueInfo | None, piles: list[Pile] | None) -> QueueStatus:
    counts = None if piles is None else count(piles)
    wait = max((pile.age for pile in piles or () if pile.state == "available"), default=None)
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
