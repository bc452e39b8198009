"""How a step waits with no slot held: for a lock, an approval, a child run, a cap or a deploy."""

import time
from typing import Literal

from psycopg.errors import LockNotAvailable

from stepwell.agents.budgets.held_back import Timetable
from stepwell.agents.errors import StepMisuse
from stepwell.agents.models import ModelError
from stepwell.agents.steps.retries import ungrouped, wait_out
from stepwell.agents.steps.state import StepState
from stepwell.errors import DatabaseUnavailable
from stepwell.queue import nodes
from stepwell.queue.jobs.returns import Cancel, Snooze, Wait
from stepwell.runtime.execution.outcomes import SnoozeFor, WaitFor

MOVED_ON = Cancel("its run no longer awaits it")
TRY_LATER = SnoozeFor(0.5, what="database")
TRANSIENT_ERRORS = (LockNotAvailable, DatabaseUnavailable)
"""Errors in a step's own statements that snooze the job without spending an attempt.

The lock belongs to a sender's open transaction, and waiting for it would tie up a connection.
"""

LONGEST_WAIT = 30 * 86_400
"""A job that waits with no timeout wakes up and checks again after this many seconds."""
_DEPLOY_PAUSE = 0.5


def wait_for(what: Literal["approval", "child"], job_id: int, seconds: float | None = None) -> Wait:
    """Return a wait for the signal that the SQL function `wake_waiter` sends to this job."""
    pause = LONGEST_WAIT if seconds is None else max(seconds, 0)
    return WaitFor(pause, signal=f"{what} of job {job_id}", what=what)


def wait_after(error: Exception, step: StepState, timetable: Timetable, deadline: float) -> Snooze:
    """The wait that a step's error calls for. Raises the error if it calls for none."""
    if step.cap_wait is not None:  # The step's code may have wrapped the error that began it.
        return step.cap_wait
    if (cause := ungrouped(error)) is not error:
        cause.__suppress_context__ = True
    if isinstance(cause, ModelError):
        return wait_out(cause, timetable, deadline)
    raise cause


async def wait_for_deploy(step: StepState, _: object) -> Snooze | Cancel:
    """The body of a tool or step that this node lacks, as happens in a rolling deploy.

    It snoozes so that another node can claim the job, and fails once no node has had the worker
    for `deploy_grace`.
    """
    job, grace = step.job, step.config.deploy_grace
    missing_since = step.run.missing_since
    if await step.database.run(nodes.serving(_registered_as(step), job.queue)):
        missing_since.pop(job.worker, None)
    elif time.monotonic() - missing_since.setdefault(job.worker, time.monotonic()) >= grace:
        if step.call is not None:
            return Cancel(f"{job.worker} no longer exists")
        raise StepMisuse(f"{job.worker} no longer exists")
    return SnoozeFor(_DEPLOY_PAUSE, what="deploy")


def _registered_as(step: StepState) -> list[str]:
    """The names under which a node may have this job's worker: its own, or its toolset's."""
    names = [step.job.worker]
    if step.call is not None:
        tool = step.tool_calls()[step.call].name
        if toolset := step.snapshot.toolset_of(tool):
            names.append(f"{step.agent.name}.tool.{toolset}__*")
    return names
