"""The charts, what is failing, the queues and the nodes."""

import asyncio

from starlette.responses import Response

from stepwell.runtime.client import search
from stepwell.runtime.wording import rough
from stepwell.web.api import fleet, queues
from stepwell.web.endpoint import Endpoints
from stepwell.web.reads.failing import MOST_COUNTED
from stepwell.web.reads.queues import LIVE
from stepwell.web.request_context import RequestContext
from stepwell.web.views import formats
from stepwell.web.views.chart import Chart, Series
from stepwell.web.views.failing import totals
from stepwell.web.views.rendering import render

endpoints = Endpoints()

_MOST_LISTED = 25


@endpoints("GET", "/")
async def overview(ctx: RequestContext, params: fleet.ActivitySpan) -> Response:
    points, statuses, failing = await asyncio.gather(
        fleet.get_activity(ctx, params), queues.list_queues(ctx, params), ctx.site.failing.get()
    )
    groups = failing.groups if failing else []
    chosen = [group for group in groups if params.queue in (None, group.queue)]
    errors = totals(chosen, "error")
    examples = await ctx.run(search.summaries([each.newest_job for each in errors[:_MOST_LISTED]]))
    moments = [point.at for point in points]
    per = f"per {rough(fleet.SPANS[params.span])}"
    completed = Series(f"completed {per}", "accent", [point.completed for point in points])
    retried = Series("retried", "amber", [point.retried for point in points])
    discarded = Series("discarded", "bad", [point.discarded for point in points])
    longest = Series("longest", "soft", [point.longest_wait for point in points])
    mean = Series("mean", "accent", [point.mean_wait for point in points])
    attempts = sum(point.attempts for point in points)
    waited = sum((point.mean_wait or 0) * point.attempts for point in points)
    return render(
        ctx,
        "overview",
        params=params,
        spans=fleet.SPANS,
        attempts=attempts,
        completed=sum(point.completed for point in points),
        failed=sum(point.retried + point.discarded for point in points),
        mean_wait=waited / attempts if attempts else None,
        throughput=Chart(moments, [completed], formats.compact, bars=True),
        wait=Chart(moments, [longest, mean], formats.duration),
        failures=Chart(moments, [retried, discarded], formats.compact, bars=True),
        failing=failing,
        errors=errors,
        examples={job.id: job.last_error for job in examples},
        workers=totals(chosen, "queue", "worker"),
        failing_in={each.filter["queue"]: each.jobs for each in totals(groups, "queue")},
        most_listed=_MOST_LISTED,
        most_counted=MOST_COUNTED,
        live_states=LIVE,
        queues=statuses,
        nodes=await fleet.list_nodes(ctx, params),
    )
