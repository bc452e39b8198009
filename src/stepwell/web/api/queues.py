"""Seeing and steering queues."""

from typing import cast

from stepwell.queue.limits.queue_limits import LimitChanges
from stepwell.queue.limits.rates import Rate
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import Given, Name
from stepwell.web.reads import queues
from stepwell.web.reads.queues import QueueStatus
from stepwell.web.request_context import Visit

endpoints = Endpoints()


class ByName(Given):
    name: Name


class Scale(ByName):
    limit: int | None
    """On each node. With null, nodes go back to their own."""


class NewLimits(ByName):
    """A limit that is left out stays as it is, and null lifts one."""

    global_limit: int | None = None
    rate: str | None = None
    """Such as 100/60s."""
    partition_limit: int | None = None
    partition_rate: str | None = None


@endpoints("GET", "/api/queues")
async def list_queues(visit: Visit, given: Given) -> list[QueueStatus]:
    """Every queue that has live jobs, a node or a stored setting."""
    return await queues.statuses(visit.app.database, await visit.site.piles.get())


@endpoints("POST", "/api/queues/{name}/pause")
async def pause_queue(visit: Visit, given: ByName) -> None:
    """Start no more of a queue's jobs."""
    await visit.app.queues.pause(given.name)


@endpoints("POST", "/api/queues/{name}/resume")
async def resume_queue(visit: Visit, given: ByName) -> None:
    """Undo a pause."""
    await visit.app.queues.resume(given.name)


@endpoints("POST", "/api/queues/{name}/scale")
async def scale_queue(visit: Visit, given: Scale) -> None:
    """Set how many of a queue's jobs each node runs at once."""
    await visit.app.queues.scale(given.name, given.limit)


@endpoints("POST", "/api/queues/{name}/limits")
async def set_limits(visit: Visit, given: NewLimits) -> None:
    """Override a queue's limits across all nodes."""
    changes = {
        name: Rate.parse(value) if isinstance(value, str) else value
        for name, value in given.model_dump(exclude={"name"}, exclude_unset=True).items()
    }
    await visit.app.queues.set_limits(given.name, **cast(LimitChanges, changes))


@endpoints("DELETE", "/api/queues/{name}/limits")
async def reset_limits(visit: Visit, given: ByName) -> None:
    """Go back to the limits that the nodes declare."""
    await visit.app.queues.reset_limits(given.name)
