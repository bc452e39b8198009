"""A node's view of one queue: its slots, where its jobs are, and whether to make a claim."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence

from stepwell.queue.lifecycle.cursor import Cursor, Position
from stepwell.queue.lifecycle.exchange import Control, Exchanged, Scan, Want, WantInTurns
from stepwell.queue.lifecycle.lanes import NO_PARTITION, Round, Sighting
from stepwell.runtime.dispatch.fair_claimer import Turns
from stepwell.runtime.dispatch.round_robin import LONGEST_SLEEP

# Bounds the size of one reply. A higher limit is filled by several claims.
_LARGEST_CLAIM = 500
_UNSET = Control()


class Producer:
    """It claims in turns while the queue has a limit or a partition, and else by its cursor."""

    def __init__(self, queue: str, limit: int, wake: Callable[[], None]) -> None:
        self.queue = queue
        self.busy = 0
        self.limit = self._configured_limit = limit
        self.paused = False
        self._wake = wake
        self._cursor = Cursor()
        self._turns: Turns | None = None
        self._backlog = True
        """Jobs may be waiting, so successors must queue up behind them."""
        self._hinted = False
        self._suspects = True
        self._stager: asyncio.TimerHandle | None = None

    @property
    def free(self) -> int:
        return 0 if self.paused else min(max(self.limit - self.busy, 0), _LARGEST_CLAIM)

    @property
    def room(self) -> int:
        """How many successors may be born claimed."""
        return 0 if self._backlog or (self._turns and self._turns.has_work) else self.free

    def positions(self) -> dict[int, Position]:
        """How far the cursor has come, while it is in use."""
        return {} if self._turns else self._cursor.positions()

    def has_request(self, claiming: bool) -> bool:
        """Whether it has a claim to make, or a share to report."""
        expecting = self._backlog or self._hinted
        if turns := self._turns:
            if turns.owes_report(self.busy):
                return True
            expecting = expecting or turns.has_work
        return claiming and expecting and self.free > 0

    def hint(self) -> None:
        """Someone says that there are new jobs, or slots under a limit."""
        self._hinted = True
        self._wake()

    def expect_jobs(self, *, suspects: bool = False) -> None:
        self._backlog = True
        self._suspects |= suspects
        if self._turns:
            self._turns.doubt_share()
        self._wake()

    def want(
        self, claiming: bool, may_take_suspect: bool, running_in: Callable[[str], Counter[str]]
    ) -> Want | WantInTurns:
        """The next claim. Whatever is heard while it is under way calls for another."""
        suspects = self._suspects and may_take_suspect
        staging = self._backlog  # After a mere hint, the wake-ups tell of any scheduled job.
        free = self.free if claiming else 0
        if free:
            self._backlog = self._hinted = False
        if turns := self._turns:
            share = turns.share(running_in(self.queue)) if turns.keeps_share else None
            offers = turns.lanes.offer(free)
            return WantInTurns(self.queue, free, offers, share, suspects, self.busy)
        self._suspects &= not suspects
        return Want(self.queue, free, self._cursor.ranges(), suspects, self.busy, staging)

    def learn(self, reply: Exchanged) -> None:
        """Take in an exchange, before its claims start."""
        control = reply.controls.get(self.queue, _UNSET)
        self.paused = control.paused
        self.limit = control.limit or self._configured_limit
        woken = reply.woken.get(self.queue, ())
        round = reply.rounds.get(self.queue)
        needless = self._turns is not None and not self._turns.is_needed
        if self._turns is None:
            self._learn_of_scan(woken, reply.scans.get(self.queue))
        elif round:
            self._turns.learn(round, [claim for claim in reply.claims if claim.queue == self.queue])
            self._learn_of_round(round)
        if self._turns or control.limits or _any_partition(woken):
            turns = self._in_turns()
            turns.lanes.add(woken)
            turns.obey(control.limits)
            if round and needless and not turns.is_needed:
                self._cursor, self._turns = turns.lanes.cursor(round.now), None
                self.expect_jobs(suspects=True)

    def find(self, sightings: Sequence[Sighting]) -> None:
        """Take in a sweep."""
        if self._turns or _any_partition(sightings):
            self._in_turns().lanes.add(sightings)
        elif self._cursor.add(span for _, span in sightings):
            self.expect_jobs()

    def _learn_of_scan(self, woken: Sequence[Sighting], scan: Scan | None) -> None:
        """The claim saw every woken job of no partition that was ahead of the cursor."""
        spans = [span for partition, span in woken if partition == NO_PARTITION]
        if spans and (self._cursor.add(spans) or scan is None):
            self._backlog = True
        if scan is not None:
            self._cursor.advance(scan.now, scan.reached)
            scheduled = any(last[0] > scan.now for _, _, last in spans)
            self._backlog |= scan.reached is not None or scheduled
            if scan.next_due is not None:
                self._wake_in((scan.next_due - scan.now) / 1e6)

    def _learn_of_round(self, round: Round) -> None:
        self._suspects &= not round.cleared
        if round.until is not None:
            self._wake_in(min((round.until - round.now) / 1e6, LONGEST_SLEEP))

    def _in_turns(self) -> Turns:
        if self._turns is None:
            self._turns = Turns(self._wake)
            self._turns.lanes.add((NO_PARTITION, span) for span in self._cursor.ranges())
            self._suspects = True
        return self._turns

    def _wake_in(self, seconds: float) -> None:
        """All the staging there is: due time is part of a claim's condition."""
        if self._stager is not None:
            self._stager.cancel()
        self._stager = asyncio.get_running_loop().call_later(seconds, self.expect_jobs)


def _any_partition(sightings: Sequence[Sighting]) -> bool:
    return any(partition != NO_PARTITION for partition, _ in sightings)
