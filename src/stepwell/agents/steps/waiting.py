"""How a tool call waits for an approval or a child run, with no slot held."""

from typing import Literal

from psycopg.errors import LockNotAvailable

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.jobs.returns import Cancel, Snooze, Wait

MOVED_ON = Cancel("its run no longer awaits it")
TRY_LATER = Snooze(0.5)
HOLDUPS = (LockNotAvailable, DatabaseUnavailable)
"""What a step's own statements may meet at no cost in attempts. A lock is a sender's open
transaction, and to wait for it would take a connection from others."""

_LONGEST_WAIT = 30 * 86_400
"""After which a job that waits with no limit looks again."""


def wait_for(what: Literal["approval", "child"], job_id: int, seconds: float | None = None) -> Wait:
    """Until the database's `wake_waiter` sends this signal."""
    pause = _LONGEST_WAIT if seconds is None else max(seconds, 0)
    return Wait(pause, signal=f"{what} of job {job_id}")
