"""A job for a tool or step that this node lacks, as happens in a rolling deploy."""

import time

from stepwell.agents.errors import StepMisuse
from stepwell.agents.steps.state import Stage
from stepwell.queue import nodes
from stepwell.queue.jobs.returns import Snooze

_PAUSE = 0.5


async def wait_for_deploy(stage: Stage, _: object) -> Snooze:
    """Leave it to another node, and give up once none has had it for the grace period."""
    job, grace = stage.job, stage.crew.profile.deploy_grace
    missing_since = stage.state.missing_since
    if await stage.crew.app.database.run(nodes.serving(job.worker, job.queue)):
        missing_since.pop(job.worker, None)
    elif time.monotonic() - missing_since.setdefault(job.worker, time.monotonic()) >= grace:
        raise StepMisuse(f"{job.worker} no longer exists")
    return Snooze(_PAUSE)
