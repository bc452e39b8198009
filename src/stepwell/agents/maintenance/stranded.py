"""The safety net for a run whose job has gone with no move and no follow-up.

An operator may cancel the follow-up itself, and middleware may complete a step without running it.
"""

import logging
import time

from stepwell.agents.run import Run
from stepwell.agents.runs import store
from stepwell.runtime.app import App

logger = logging.getLogger("stepwell")


async def end_stranded_runs(app: App, agent: str) -> float:
    began = time.monotonic()
    stranded = await app.database.run(store.stranded(agent, idle=app.settings.lease))
    cost = time.monotonic() - began
    for run_id in stranded:
        logger.warning("run %s has lost one of its jobs, so it is cancelled", run_id)
        await Run.of(app, run_id).cancel("one of its jobs was removed, or did not run")
    return min(max(2 * app.settings.lease, 50 * cost), 600)
