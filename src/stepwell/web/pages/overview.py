"""The charts, the queues and the nodes."""

from starlette.responses import Response

from stepwell.runtime.wording import rough
from stepwell.web.api import fleet, queues
from stepwell.web.endpoint import Endpoints
from stepwell.web.request_context import RequestContext
from stepwell.web.views import formats
from stepwell.web.views.chart import Chart, Series
from stepwell.web.views.rendering import render

endpoints = Endpoints()


@endpoints("GET", "/")
async def overview(ctx: RequestContext, params: fleet.ActivitySpan) -> Response:
    points = await fleet.get_activity(ctx, params)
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
        queues=await queues.list_queues(ctx, params),
        nodes=await fleet.list_nodes(ctx, params),
    )
