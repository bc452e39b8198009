"""A worker's call that runs on after it was interrupted, and what that means for its job."""

import asyncio
import logging
import math

from stepwell.queue.lifecycle.claim import Claim
from stepwell.queue.lifecycle.finish import Outcome

logger = logging.getLogger("stepwell")

SECONDS_TO_UNWIND = 1
_LONGEST_DELAY = 30


class LingeringCall:
    """No other attempt at its job starts on this node, or a hung job would take every slot in turn.

    Once the call is past its timeout those attempts fail, so that the job ends. Until then, and
    after a retry by hand, they go back to the queue unspent.
    """

    def __init__(
        self, task: asyncio.Task[None], claim: Claim, outcome: Outcome, deadline: float | None
    ) -> None:
        """`deadline` is when the call times out, on the event loop's clock."""
        self.task = task
        self._now = task.get_loop().time
        self._since = self._now()
        self._deadline = math.inf if deadline is None else deadline
        self._backoff_ends = self._since + (outcome.delay or 0)
        self._allowance = _allowance(claim)
        self._was_retried_by_hand = self._has_held_back = False

    async def hold_back(self, claim: Claim) -> Outcome | None:
        """Return None if the call ends soon. Otherwise put the claim's job back, or raise."""
        # By itself, a job never comes back before its backoff, and only a rescue adds an attempt.
        if self._now() < self._backoff_ends or (
            _allowance(claim) > self._allowance and not claim.rescues
        ):
            self._was_retried_by_hand = True
        self._allowance = _allowance(claim)
        may_wait = self._was_retried_by_hand or self._now() < self._deadline
        if not (may_wait and self._has_held_back):
            await asyncio.wait([self.task], timeout=SECONDS_TO_UNWIND)
        if self.task.done():
            return None
        if not may_wait:
            raise TimeoutError(
                "an earlier attempt was told to stop but still runs on this node, so this one was "
                "not started: have the job return once job.interrupted is true, or make it a "
                'worker with isolate="process"'
            )
        if not self._has_held_back:
            self._has_held_back = True
            logger.warning(
                "job %d (%s) waits for its earlier attempt to return, or for another node",
                claim.id,
                claim.worker,
            )
        delay = min(1 + (self._now() - self._since) / 20, _LONGEST_DELAY)
        return Outcome(claim.id, claim.token, "released", delay=delay)


def _allowance(claim: Claim) -> int:
    """Return the attempts made and left together, which a failure does not change."""
    return claim.attempt + claim.attempts_left
