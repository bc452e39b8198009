"""A node's view of one queue: its slots, where its jobs are, and whether to make a claim."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence

from stepwell.queue.lifecycle.cursor import Cursor, Range
from stepwell.queue.lifecycle.exchange import (
    ClaimRequest,
    ExchangeResult,
    FairClaimRequest,
    Scan,
)
from stepwell.queue.lifecycle.lanes import NO_PARTITION, FairClaimResult, LaneRange
from stepwell.runtime.dispatch.fair_claimer import FairClaimer
from stepwell.runtime.dispatch.round_robin import LONGEST_SLEEP

# Bounds the size of one reply. A higher limit is filled by several claims.
_LARGEST_CLAIM = 500
# The first poll after a queue's last work looks for suspects, and for a limit that was set as that
# work ended. The second prepares the queue's rest.
_POLLS_TO_CALM = 2


class Producer:
    """Plans the claims for one queue.

    The producer makes fair claims while the queue has partitions or a limit across nodes. Otherwise
    it claims from its cursor.
    """

    def __init__(self, queue: str, limit: int, wake: Callable[[], None]) -> None:
        self.queue = queue
        self.busy = 0
        self.limit = self._configured_limit = limit
        self.paused = False
        self._wake = wake
        self._cursor = Cursor()
        self._fair: FairClaimer | None = None
        self._backlog = True
        """Jobs may be waiting, so successors must queue up behind them."""
        self._hinted = False
        self._suspects = True
        self._due_timer: asyncio.TimerHandle | None = None
        self._calm_polls = _POLLS_TO_CALM
        """The polls since the queue last had a wake-up, or a job that began or ended."""
        self._horizon = self._long_horizon = self._asked_horizon = 0.0
        self._quiet_until = 0
        """The database's time before which no job falls due, unless a wake-up says so."""

    @property
    def free(self) -> int:
        return 0 if self.paused else min(max(self.limit - self.busy, 0), _LARGEST_CLAIM)

    @property
    def slots_for_successors(self) -> int:
        """How many successors may be born claimed."""
        return 0 if self._backlog or (self._fair and self._fair.has_work) else self.free

    def take_slot(self) -> None:
        self.busy += 1
        self._calm_polls = 0

    def free_slot(self) -> None:
        self.busy -= 1
        self._calm_polls = 0

    def may_rest(self, until: int) -> bool:
        """Whether only a wake-up can give the producer work before that time of the database."""
        if self.busy or self.paused or self._backlog or self._hinted or self._suspects:
            return False
        if self._fair and (self._fair.awaits_room or self._fair.owes_report(0)):
            return False
        return self._calm_polls >= _POLLS_TO_CALM and self._quiet_until > until

    def will_scan(self, partition: str, span: Range) -> bool:
        """Whether the whole range is still ahead of the claims."""
        if self._fair:
            ahead = self._fair.lanes.ranges_of(partition, span.priority)
        else:
            ahead = self._cursor.pending if partition == NO_PARTITION else []
        return any(each.covers(span) for each in ahead)

    def has_request(self, claiming: bool) -> bool:
        """Whether the producer has a claim to make, or a share to report."""
        expecting = self._backlog or self._hinted
        if fair := self._fair:
            if fair.owes_report(self.busy):
                return True
            expecting = expecting or fair.has_work
        return claiming and expecting and self.free > 0

    def hint(self) -> None:
        """Note that the queue may have new jobs, or free slots under a limit."""
        self._hinted = True
        self._wake()

    def poll(self, horizon: float, long_horizon: float) -> None:
        """Ask for a full claim. The long horizon may cover many dead rows, so it needs calm."""
        self._calm_polls += 1
        self._horizon, self._long_horizon = horizon, long_horizon
        self.expect_jobs(suspects=True)

    def expect_jobs(self, *, suspects: bool = False) -> None:
        self._backlog = True
        self._suspects |= suspects
        if self._fair:
            self._fair.doubt_share()
        self._wake()

    def claim_request(
        self, claiming: bool, may_take_suspect: bool, running_in: Callable[[str], Counter[str]]
    ) -> ClaimRequest | FairClaimRequest:
        """Build the next claim. A hint that arrives while it is under way causes another claim."""
        suspects = self._suspects and may_take_suspect
        # A claim that follows only a hint need not ask when the next job falls due, because the
        # wake-ups report any newly scheduled job.
        staging = self._backlog
        is_calm = self._calm_polls >= _POLLS_TO_CALM
        horizon = self._long_horizon if is_calm else self._horizon
        self._asked_horizon = horizon if staging else 0
        free = self.free if claiming else 0
        if free:
            self._backlog = self._hinted = False
        if fair := self._fair:
            share = fair.share(running_in(self.queue)) if fair.keeps_share else None
            lanes = fair.lanes.next_lanes(free)
            return FairClaimRequest(self.queue, free, lanes, share, suspects, self.busy)
        self._suspects &= not suspects
        ranges = self._cursor.ranges()
        return ClaimRequest(self.queue, free, ranges, suspects, self.busy, staging, horizon)

    def learn(self, reply: ExchangeResult) -> None:
        """Update the producer from an exchange's result, before the claimed jobs start."""
        # A producer that was resting gets only wake-ups. Its next claim reads the controls.
        if control := reply.controls.get(self.queue):
            self.paused = control.paused
            self.limit = control.limit or self._configured_limit
        if woken := reply.woken.get(self.queue, ()):
            self._calm_polls = 0
        result = reply.fair_claims.get(self.queue)
        needless = self._fair is not None and not self._fair.is_needed
        if self._fair is None:
            self._learn_of_scan(woken, reply.scans.get(self.queue))
        elif result:
            self._fair.learn(result, [claim for claim in reply.claims if claim.queue == self.queue])
            self._learn_of_fair_claim(result)
        if self._fair or (control and control.limits) or _any_partition(woken):
            fair = self._fair_claimer()
            fair.lanes.add(woken)
            if control:
                fair.set_limits(control.limits)
            if result and needless and not fair.is_needed:
                self._cursor, self._fair = fair.lanes.cursor(result.now), None
                self.expect_jobs(suspects=True)

    def find(self, partition: str, span: Range) -> None:
        """Record a range in which a sweep found jobs. A job that was not foreseen ends a rest."""
        if self._fair or partition != NO_PARTITION:
            self._fair_claimer().lanes.add([(partition, span)])
        elif self._cursor.add([span]) or span.first[0] < self._quiet_until:
            self.expect_jobs()

    def _learn_of_scan(self, woken: Sequence[LaneRange], scan: Scan | None) -> None:
        """Update the cursor from the wake-ups and the claim's scan.

        The claim has already seen every woken job that has no partition and was ahead of the
        cursor.
        """
        spans = [span for partition, span in woken if partition == NO_PARTITION]
        if spans and (self._cursor.add(spans) or scan is None):
            self._backlog = True
        if scan is not None:
            self._cursor.advance(scan.now, scan.reached)
            scheduled = any(last[0] > scan.now for _, _, last in spans)
            self._backlog |= scan.reached is not None or scheduled
            self._note_quiet(scan.now, scan.next_due)
            if scan.next_due is not None:
                self._wake_in((scan.next_due - scan.now) / 1e6)

    def _learn_of_fair_claim(self, result: FairClaimResult) -> None:
        self._suspects &= not result.found_no_suspect
        self._note_quiet(result.now, result.until)
        if result.until is not None:
            self._wake_in(min((result.until - result.now) / 1e6, LONGEST_SLEEP))

    def _note_quiet(self, now: int, next_due: int | None) -> None:
        if self._asked_horizon:
            self._quiet_until = next_due or now + round(self._asked_horizon * 1e6)

    def _fair_claimer(self) -> FairClaimer:
        if self._fair is None:
            self._fair = FairClaimer(self._wake)
            self._fair.lanes.add((NO_PARTITION, span) for span in self._cursor.ranges())
            self._suspects = True
        return self._fair

    def _wake_in(self, seconds: float) -> None:
        """Claim again later. Scheduled jobs need only this timer, as a claim checks due times."""
        if self._due_timer is not None:
            self._due_timer.cancel()
        self._due_timer = asyncio.get_running_loop().call_later(seconds, self.expect_jobs)


def _any_partition(ranges: Sequence[LaneRange]) -> bool:
    return any(partition != NO_PARTITION for partition, _ in ranges)
