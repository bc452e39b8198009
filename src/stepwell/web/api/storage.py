"""The state of the tables, and the doctor's findings."""

from typing import Literal

from stepwell.queue.admin import charts
from stepwell.queue.admin.charts import Sizes
from stepwell.queue.storage import tables
from stepwell.queue.storage.tables import Table
from stepwell.runtime.doctor.report import Check
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import Given, Name
from stepwell.web.request_context import Visit

endpoints = Endpoints()

SPANS = {"1h": 60, "24h": 1440, "7d": 10_080}
"""The seconds that a point covers."""


class StorageSpan(Given):
    span: Literal["1h", "24h", "7d"] = "1h"
    table: Name | None = None


@endpoints("GET", "/api/tables")
async def list_tables(visit: Visit, given: Given) -> list[Table]:
    """Each table's size, dead rows and vacuum settings."""
    return await visit.run(tables.read(visit.app.database.schema))


@endpoints("GET", "/api/sizes")
async def get_sizes(visit: Visit, given: StorageSpan) -> list[Sizes]:
    """Bytes and dead rows, as 60 points up to now."""
    return await visit.run(charts.sizes(SPANS[given.span], given.table))


@endpoints("GET", "/api/doctor")
async def run_doctor(visit: Visit, given: Given) -> list[Check]:
    """Run the doctor's checks, or give those of the last half minute."""
    return await visit.site.checks.wait()
