"""A node's state for fair claims on one queue: the lanes, and its share of the running jobs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stepwell.queue.lifecycle.claim import Claim
from stepwell.queue.lifecycle.lanes import NO_PARTITION, FairClaimResult, Share
from stepwell.runtime.dispatch.round_robin import RoundRobin


class FairClaimer:
    def __init__(self, wake: Callable[[], None]) -> None:
        self.lanes = RoundRobin(wake)
        self.keeps_share = False
        """Whether the queue has a limit on running jobs, so that the node must report its share."""
        self._limits: Mapping[str, Any] | None = None
        self._held_back = False
        self._epoch = 0
        self._unanswered = False
        self._share = Counter[str]()
        """This node's running jobs by partition, as the database has them unless `_in_doubt`."""
        self._in_doubt = True

    @property
    def has_work(self) -> bool:
        return not self._held_back and self.lanes.has_ready_lanes

    @property
    def awaits_room(self) -> bool:
        """Whether a limit may hold jobs back. No wake-up says when it has room or has changed."""
        if self._limits is not None and self.lanes.has_partitions:
            return True
        return self._held_back or self.lanes.has_ready_lanes

    @property
    def is_needed(self) -> bool:
        return self._limits is not None or self.lanes.has_partitions

    def owes_report(self, busy: int) -> bool:
        # Only a claim adds a running job, and `learn` adds that job to the share. So if the counts
        # differ, jobs have ended.
        return self.keeps_share and (self._in_doubt or busy != self._share.total())

    def doubt_share(self) -> None:
        self._in_doubt = True

    def share(self, running: Counter[str]) -> Share:
        """Return the next report of the node's running jobs.

        Partitions in which a job has ended are unparked, so that the same claim can use their
        slots.
        """
        self.lanes.unpark(self._share - running)
        self._share, self._in_doubt = running, False
        self._epoch += self._unanswered
        self._unanswered = True
        return Share(self._epoch, running)

    def learn(self, result: FairClaimResult, claims: Sequence[Claim]) -> None:
        self._unanswered = False
        self._share.update(claim.partition or NO_PARTITION for claim in claims)
        self._held_back = NO_PARTITION in result.saturated or result.until is not None
        self.lanes.learn(result)

    def set_limits(self, limits: Mapping[str, Any] | None) -> None:
        if limits != self._limits:
            self._limits = limits
            self.keeps_share = not {"global_limit", "partition_limit"}.isdisjoint(limits or ())
            self._held_back, self._in_doubt = False, True
            self.lanes.wake_all()
