"""Listing, pausing, scaling and limiting queues."""

from typing import cast

from stepwell.queue.limits.queue_limits import LimitChanges
from stepwell.queue.limits.rates import Rate
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import Name, Params
from stepwell.web.reads import queues
from stepwell.web.reads.queues import QueueStatus
from stepwell.web.request_context import RequestContext

endpoints = Endpoints()


class ByName(Params):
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
async def list_queues(ctx: RequestContext, params: Params) -> list[QueueStatus]:
    """Every queue that has live jobs, a node or a stored setting."""
    return await queues.statuses(ctx.database, await ctx.site.job_counts.get())


@endpoints("POST", "/api/queues/{name}/pause")
async def pause_queue(ctx: RequestContext, params: ByName) -> None:
    """Start no more of a queue's jobs."""
    await ctx.app.queues.pause(params.name)


@endpoints("POST", "/api/queues/{name}/resume")
async def resume_queue(ctx: RequestContext, params: ByName) -> None:
    """Undo a pause."""
    await ctx.app.queues.resume(params.name)


@endpoints("POST", "/api/queues/{name}/scale")
async def scale_queue(ctx: RequestContext, params: Scale) -> None:
    """Set how many of a queue's jobs each node runs at once."""
    await ctx.app.queues.scale(params.name, params.limit)


@endpoints("POST", "/api/queues/{name}/limits")
async def set_limits(ctx: RequestContext, params: NewLimits) -> None:
    """Override a queue's limits across all nodes."""
    changes = {
        name: Rate.parse(value) if isinstance(value, str) else value
        for name, value in params.model_dump(exclude={"name"}, exclude_unset=True).items()
    }
    await ctx.app.queues.set_limits(params.name, **cast(LimitChanges, changes))


@endpoints("DELETE", "/api/queues/{name}/limits")
async def reset_limits(ctx: RequestContext, params: ByName) -> None:
    """Go back to the limits that the nodes declare."""
    await ctx.app.queues.reset_limits(params.name)
