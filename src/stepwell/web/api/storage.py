"""The state of the tables, and the doctor's findings."""

from typing import Literal

from stepwell.queue.admin import charts
from stepwell.queue.admin.charts import Sizes
from stepwell.queue.storage import tables, transactions
from stepwell.queue.storage.tables import Table
from stepwell.queue.storage.transactions import OpenTransactions
from stepwell.runtime.doctor.report import Check
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import Name, Params
from stepwell.web.request_context import RequestContext

endpoints = Endpoints()

SPANS = {"1h": 60, "24h": 1440, "7d": 10_080}
"""For each time span, the seconds that one point of a chart covers."""


class StorageSpan(Params):
    span: Literal["1h", "24h", "7d"] = "1h"
    table: Name | None = None


@endpoints("GET", "/api/tables")
async def list_tables(ctx: RequestContext, params: Params) -> list[Table]:
    """Each table's size, dead rows and vacuum settings."""
    return await ctx.run(tables.read(ctx.database.schema))


@endpoints("GET", "/api/sizes")
async def get_sizes(ctx: RequestContext, params: StorageSpan) -> list[Sizes]:
    """Bytes and dead rows, as 60 points up to now."""
    return await ctx.run(charts.sizes(SPANS[params.span], params.table))


@endpoints("GET", "/api/transactions")
async def list_transactions(ctx: RequestContext, params: Params) -> OpenTransactions:
    """The oldest transactions that hold vacuum back, with their users, clients and queries."""
    return await ctx.run(transactions.read())


@endpoints("GET", "/api/doctor")
async def run_doctor(ctx: RequestContext, params: Params) -> list[Check]:
    """Run the doctor's checks, or give those of the last half minute."""
    return await ctx.site.checks.wait()
