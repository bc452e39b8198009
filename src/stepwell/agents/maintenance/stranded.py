"""The safety net for a run whose job has gone with no transition and no follow-up.

An operator may cancel the follow-up itself, and middleware may complete a step without running it.
"""

import logging
import time

from stepwell.agents.runs import store
from stepwell.agents.runs.cancel import cancel_run
from stepwell.runtime.connections.database import Database

logger = logging.getLogger("stepwell")


async def end_stranded_runs(database: Database, agent: str) -> float:
    lease = database.settings.lease
    began = time.monotonic()
    stranded = await database.run(store.stranded(agent, idle=lease))
    cost = time.monotonic() - began
    for run_id in stranded:
        logger.warning("run %s has lost one of its jobs, so it is cancelled", run_id)
        await cancel_run(database, run_id, "one of its jobs was removed, or did not run")
    return min(max(2 * lease, 50 * cost), 600)
