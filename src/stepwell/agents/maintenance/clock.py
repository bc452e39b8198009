"""Watching the database's clock, and moving back the times of runs from when it was ahead."""

from stepwell.queue.db.statement import Statement, nothing
from stepwell.queue.storage import clock
from stepwell.runtime.connections.database import Database
from stepwell.runtime.maintenance.clock_watch import ClockWatch


async def retime_runs(database: Database, watch: ClockWatch) -> float:
    watch.observe(reading := await database.run(clock.read()))
    if watch.is_trusted:
        # The clock may have stepped back since that reading.
        sql = "select {schema}.retime_runs() where clock_timestamp() >= %(trusted)s"
        await database.run(Statement(sql, {"trusted": reading}, nothing))
    return 2 * database.settings.lease
