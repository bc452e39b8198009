"""The nodes, and what they have been doing."""

from typing import Literal

from stepwell.queue.admin import charts
from stepwell.queue.admin.charts import Activity
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import Name, Params
from stepwell.web.reads import fleet
from stepwell.web.reads.fleet import NodeInfo
from stepwell.web.request_context import RequestContext

endpoints = Endpoints()

SPANS = dict(zip(("5m", "1h", "24h"), charts.WIDTHS, strict=True))
"""For each time span, the seconds that one point of a chart covers."""


class ActivitySpan(Params):
    span: Literal["5m", "1h", "24h"] = "5m"
    queue: Name | None = None


@endpoints("GET", "/api/nodes")
async def list_nodes(ctx: RequestContext, params: Params) -> list[NodeInfo]:
    """The nodes, and which of them leads."""
    return await ctx.run(fleet.nodes())


@endpoints("GET", "/api/activity")
async def get_activity(ctx: RequestContext, params: ActivitySpan) -> list[Activity]:
    """Attempts, failures and waits, as 60 points up to now."""
    return await ctx.run(charts.activity(SPANS[params.span], params.queue))
