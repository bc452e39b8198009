"""How long a step waits after an error. Someone is waiting for the answer."""

import time

from stepwell.agents.budgets.held_back import pause_for
from stepwell.agents.models import ModelError
from stepwell.agents.steps.state import Stage
from stepwell.queue.jobs.returns import Snooze
from stepwell.runtime.worker import default_backoff

TURN_ATTEMPTS = 8
STEP_ATTEMPTS = 3

_LONGEST_BACKOFF = 60
_RATE_LIMIT_PAUSE = 5.0


def backoff(attempt: int, error: BaseException) -> float:
    asked = error.retry_after if isinstance(error, ModelError) else None
    return asked or min(default_backoff(attempt, error), _LONGEST_BACKOFF)


def wait_out(error: ModelError, stage: Stage) -> Snooze:
    """A snooze for a rate limit. Any other error is raised, to spend an attempt."""
    if held := pause_for(error):
        return Snooze(stage.crew.timetable.book(held))
    if error.retryable and (error.rate_limited or error.retry_after):
        pause = error.retry_after or _RATE_LIMIT_PAUSE
        if time.monotonic() + pause - stage.state.started > stage.crew.profile.deadline:
            raise ModelError(f"the provider's wait passes the run's deadline: {error}") from error
        if error.rate_limited:
            return Snooze(pause)
    raise error
