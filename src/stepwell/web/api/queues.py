"""Listing, pausing, scaling and limiting queues."""

from typing import Any, cast

from stepwell.queue.admin import shown
from stepwell.queue.limits.queue_limits import NAMES, LimitChanges, encode
from stepwell.queue.limits.rates import Rate
from stepwell.runtime.settings import Queue
from stepwell.web.endpoint import Endpoints
from stepwell.web.failures import NotAsShown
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


class SomeLimits(Params):
    global_limit: int | None = None
    rate: str | None = None
    """Such as 100/60s."""
    partition_limit: int | None = None
    partition_rate: str | None = None

    def limits(self) -> LimitChanges:
        given = self.model_dump(include=set(NAMES), exclude_unset=True)
        return cast(
            LimitChanges,
            {
                name: Rate.parse(value) if isinstance(value, str) else value
                for name, value in given.items()
            },
        )


class NewLimits(SomeLimits, ByName):
    """A limit that is left out stays as it is, and null lifts one."""


class SomeSettings(SomeLimits):
    paused: bool = False
    limit: int | None = None
    """On each node."""

    def stored(self) -> dict[str, Any]:
        if self.limit is not None:
            Queue(self.limit)  # It refuses a limit that a node would.
        own = self.model_dump(include={"paused", "limit"}, exclude_unset=True)
        return own | encode(self.limits())


class NewSettings(SomeSettings, ByName):
    """A setting that is left out stays as it is, and null lifts a limit."""

    reset_limits: bool = False
    """First go back to the limits across all nodes that the nodes declare."""
    shown: SomeSettings | None = None
    """Settings as you saw them. If one has changed since, nothing is done, and the status is
    409."""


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
    await ctx.app.queues.set_limits(params.name, **params.limits())


@endpoints("DELETE", "/api/queues/{name}/limits")
async def reset_limits(ctx: RequestContext, params: ByName) -> None:
    """Go back to the limits that the nodes declare."""
    await ctx.app.queues.reset_limits(params.name)


@endpoints("POST", "/api/queues/{name}/settings")
async def change_settings(ctx: RequestContext, params: NewSettings) -> None:
    """Change any of a queue's settings in one commit."""
    seen = params.shown.stored() if params.shown else {}
    change = shown.change_queue(
        params.name, seen, params.stored(), params.reset_limits, ctx.database.notify
    )
    if moved := await ctx.run(change):
        if moved == ["paused"]:
            raise NotAsShown(f"{params.name} has been {'resumed' if seen['paused'] else 'paused'}")
        raise NotAsShown(f"{params.name} now has another {' and '.join(moved).replace('_', ' ')}")
