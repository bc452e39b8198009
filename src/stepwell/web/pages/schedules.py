"""The list of schedules and cron entries, and one in full."""

from collections.abc import Sequence

from starlette.responses import Response

from stepwell.queue.cron.schedule_info import ScheduleInfo
from stepwell.runtime.client.search import JobSummary, summaries
from stepwell.web.api import schedules as api
from stepwell.web.endpoint import Endpoints
from stepwell.web.request_context import RequestContext
from stepwell.web.views.rendering import render

endpoints = Endpoints()

_FILTERS = ("paused", "failing", "in_code")


@endpoints("GET", "/schedules")
async def schedules(ctx: RequestContext, params: api.SchedulePage) -> Response:
    found = await api.list_schedules(ctx, params)
    given = params.model_dump(include=set(_FILTERS), exclude_none=True)
    return render(
        ctx,
        "schedules",
        params=params,
        found=found,
        jobs=await _last_jobs(ctx, found),
        filters=_FILTERS,
        chosen={name: str(value).lower() for name, value in given.items()},
    )


@endpoints("GET", "/schedules/show")
async def schedule(ctx: RequestContext, params: api.OneSchedule) -> Response:
    info = await api.get_schedule(ctx, params)
    return render(ctx, "schedule", schedule=info, jobs=await _last_jobs(ctx, [info]))


async def _last_jobs(ctx: RequestContext, page: Sequence[ScheduleInfo]) -> dict[int, JobSummary]:
    ids = [each.last_job_id for each in page if each.last_job_id]
    return {job.id: job for job in await ctx.run(summaries(ids))}
