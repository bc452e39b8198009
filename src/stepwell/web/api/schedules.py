"""Listing, pausing, resuming and deleting schedules, and cron entries in code.

A name is never part of a path. Browsers and proxies resolve a name such as `..` or `a/../b` there,
even if it is encoded, and the call would reach another schedule.
"""

from stepwell.errors import NotFound
from stepwell.queue.cron.schedule_info import ScheduleInfo
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import Limit, Name, Params
from stepwell.web.request_context import RequestContext

endpoints = Endpoints()


class SchedulePage(Params):
    prefix: Name | None = None
    """What the names begin with."""
    paused: bool | None = None
    failing: bool | None = None
    """Whether they have an `error`."""
    in_code: bool | None = None
    """Whether `app.cron` declares them."""
    limit: Limit = 50
    after: Name | None = None
    """The last name of the page before."""


class OneSchedule(Params):
    name: Name


@endpoints("GET", "/api/schedules")
async def list_schedules(ctx: RequestContext, params: SchedulePage) -> list[ScheduleInfo]:
    """Schedules and cron entries in the order of their names, without their arguments."""
    return await ctx.app.schedules.list(
        prefix=params.prefix or "", **params.model_dump(exclude={"prefix"})
    )


@endpoints("GET", "/api/cron")
async def list_cron_entries(ctx: RequestContext, params: Params) -> list[ScheduleInfo]:
    """All the cron entries in code, the next to fire first."""
    entries: list[ScheduleInfo] = []
    after = None
    while page := await ctx.app.schedules.list(in_code=True, after=after):
        entries += page
        after = page[-1].name
    return sorted(entries, key=lambda entry: (entry.paused, entry.next_at))


@endpoints("GET", "/api/schedules/show")
async def get_schedule(ctx: RequestContext, params: OneSchedule) -> ScheduleInfo:
    """A schedule, with its job's arguments."""
    return await ctx.app.schedules.get(params.name)


@endpoints("POST", "/api/schedules/pause")
async def pause_schedule(ctx: RequestContext, params: OneSchedule) -> ScheduleInfo:
    """Enqueue no more of a schedule's jobs."""
    return await ctx.app.schedules.pause(params.name)


@endpoints("POST", "/api/schedules/resume")
async def resume_schedule(ctx: RequestContext, params: OneSchedule) -> ScheduleInfo:
    """Undo a pause. The ticks that passed during it get no job."""
    return await ctx.app.schedules.resume(params.name)


@endpoints("POST", "/api/schedules/delete")
async def delete_schedule(ctx: RequestContext, params: OneSchedule) -> None:
    """Delete a schedule, or a cron entry that is overdue. The jobs that it has enqueued stay."""
    if not await ctx.app.schedules.delete(params.name):
        raise NotFound(f'there is no schedule "{params.name}"')
