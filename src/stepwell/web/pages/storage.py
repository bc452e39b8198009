"""The tables over time, and the doctor's findings."""

from starlette.responses import Response

from stepwell.queue.admin.charts import Sizes
from stepwell.web.api import storage as api
from stepwell.web.endpoint import Endpoints
from stepwell.web.request_context import RequestContext
from stepwell.web.views import formats
from stepwell.web.views.chart import Chart, Series
from stepwell.web.views.rendering import render

endpoints = Endpoints()


@endpoints("GET", "/storage")
async def storage(ctx: RequestContext, params: api.StorageSpan) -> Response:
    points, tables = await api.get_sizes(ctx, params), await api.list_tables(ctx, params)
    charted = [table for table in tables if params.table in (None, table.name)]
    table_bytes = sum(table.table_bytes for table in charted)
    index_bytes = sum(table.index_bytes for table in charted)
    dead_rows = sum(table.dead_rows for table in charted)
    if any(point.table_bytes is not None for point in points):
        # The last sample may be a minute old, and would then contradict the figures.
        points[-1] = Sizes(points[-1].at, table_bytes, index_bytes, dead_rows)
    moments = [point.at for point in points]
    rows = Series("tables", "accent", [point.table_bytes for point in points])
    indexes = Series("indexes", "soft", [point.index_bytes for point in points])
    dead = Series("dead rows", "amber", [point.dead_rows for point in points])
    return render(
        ctx,
        "storage",
        params=params,
        spans=api.SPANS,
        tables=sorted(tables, key=lambda table: -table.table_bytes - table.index_bytes),
        total_bytes=table_bytes + index_bytes,
        total_dead=dead_rows,
        sizes=Chart(moments, [rows, indexes], formats.size, bars=True),
        dead=Chart(moments, [dead], formats.compact),
        transactions=await api.list_transactions(ctx, params),
        checks=await ctx.site.checks.get(),
    )
