"""How long a step waits after an error. The waits are short, since a user awaits the answer."""

import time

from stepwell.agents.budgets.held_back import Timetable, pause_for
from stepwell.agents.errors import ContextFunctionError, OverBudget, ToolsetError
from stepwell.agents.models import ModelError
from stepwell.agents.runs.attempt_limits import STEP_ATTEMPTS, TURN_ATTEMPTS
from stepwell.queue.jobs.returns import Snooze
from stepwell.runtime.concurrency.tasks import leaves
from stepwell.runtime.execution.outcomes import SnoozeFor
from stepwell.runtime.worker import default_backoff

STEP_TIMEOUT = 600

_LONGEST_BACKOFF = 60
_RATE_LIMIT_PAUSE = 5.0


def backoff(attempt: int, error: BaseException) -> float:
    asked = error.retry_after if isinstance(error, ModelError) else None
    return asked or min(default_backoff(attempt, error), _LONGEST_BACKOFF)


def extra_attempts(error: BaseException) -> int:
    """A step whose model call fails is tried as often as a turn is."""
    return TURN_ATTEMPTS - STEP_ATTEMPTS if isinstance(error, ModelError) else 0


def extra_turn_attempts(error: BaseException) -> int:
    """A turn that fails in a user's function is tried only as often as a step is."""
    if isinstance(error, ToolsetError) and error.max_attempts is not None:
        return min(error.max_attempts - TURN_ATTEMPTS, 0)
    return STEP_ATTEMPTS - TURN_ATTEMPTS if isinstance(error, ContextFunctionError) else 0


def extra_loop_attempts(error: BaseException) -> int:
    """Any other error of a loop's turn is in the user's code, and each attempt pays for a reply."""
    is_of_any_turn = isinstance(error, ModelError | ToolsetError)
    return extra_turn_attempts(error) if is_of_any_turn else STEP_ATTEMPTS - TURN_ATTEMPTS


def ungrouped(error: BaseException) -> BaseException:
    """Treat the failed model calls of a step's `TaskGroup` as one failed call."""
    errors = leaves(error)
    return errors[0] if all(isinstance(each, ModelError | OverBudget) for each in errors) else error


def wait_for_toolset(error: ToolsetError, deadline: float) -> Snooze:
    """Return a snooze if a busy toolset will list its tools before `deadline`, and else raise."""
    if error.retry_after is None:
        raise error
    if time.monotonic() + error.retry_after > deadline:
        error.retryable = False
        raise error
    return SnoozeFor(error.retry_after, what="rate")


def wait_out(error: ModelError, timetable: Timetable, deadline: float) -> Snooze:
    """Return a snooze for a rate limit. Any other error is raised, and spends an attempt.

    `deadline` is the moment, on the monotonic clock, past which the run waits for no provider.
    """
    if held := pause_for(error):
        return SnoozeFor(timetable.book(held), what=error._waits_for)
    if error.retryable and (error.rate_limited or error.retry_after):
        pause = error.retry_after or _RATE_LIMIT_PAUSE
        if time.monotonic() + pause > deadline:
            raise ModelError(f"the provider's wait passes the run's deadline: {error}") from error
        if error.rate_limited:
            return SnoozeFor(pause, what="rate")
    raise error
