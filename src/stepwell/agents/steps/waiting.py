"""How a step waits with no slot held: for a lock, an approval, a child run or a deploy."""

import time
from typing import Literal

from psycopg.errors import LockNotAvailable

from stepwell.agents.errors import StepMisuse
from stepwell.agents.steps.state import StepState
from stepwell.errors import DatabaseUnavailable
from stepwell.queue import nodes
from stepwell.queue.jobs.returns import Cancel, Snooze, Wait

MOVED_ON = Cancel("its run no longer awaits it")
TRY_LATER = Snooze(0.5)
TRANSIENT_ERRORS = (LockNotAvailable, DatabaseUnavailable)
"""What a step's own statements may meet at no cost in attempts. A lock is a sender's open
transaction, and to wait for it would take a connection from others."""

_LONGEST_WAIT = 30 * 86_400
"""After which a job that waits with no limit looks again."""
_DEPLOY_PAUSE = 0.5


def wait_for(what: Literal["approval", "child"], job_id: int, seconds: float | None = None) -> Wait:
    """Until the database's `wake_waiter` sends this signal."""
    pause = _LONGEST_WAIT if seconds is None else max(seconds, 0)
    return Wait(pause, signal=f"{what} of job {job_id}")


async def wait_for_deploy(step: StepState, _: object) -> Snooze:
    """The body of a tool or step that this node lacks, as happens in a rolling deploy.

    It leaves the job to another node, and gives up once none has had it for the grace period.
    """
    job, grace = step.job, step.config.deploy_grace
    missing_since = step.run.missing_since
    if await step.database.run(nodes.serving(job.worker, job.queue)):
        missing_since.pop(job.worker, None)
    elif time.monotonic() - missing_since.setdefault(job.worker, time.monotonic()) >= grace:
        raise StepMisuse(f"{job.worker} no longer exists")
    return Snooze(_DEPLOY_PAUSE)
