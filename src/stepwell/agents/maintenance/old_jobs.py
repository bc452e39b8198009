"""Linking the jobs that an earlier release stored to their runs, so that they can be erased."""

from stepwell.queue.db.statement import Statement, scalar
from stepwell.runtime.connections.database import Database

_BATCH = 2000


async def link_old_jobs(database: Database) -> float:
    statement = Statement("select {schema}.link_old_jobs(%(limit)s)", {"limit": _BATCH}, scalar)
    return 0.1 if await database.run(statement) else 86_400
