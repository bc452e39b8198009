"""The order in which a node serves the lanes of one queue that have jobs."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from stepwell.queue.jobs.new_job import PRIORITIES
from stepwell.queue.lifecycle.cursor import Cursor, Range, merged
from stepwell.queue.lifecycle.lanes import (
    NO_PARTITION,
    FairClaimResult,
    LaneRange,
    LaneRequest,
    LaneResult,
)

_MOST_RANGES = 8
# Extra lanes to request, so that a claim still fills its slots when other nodes have emptied some.
_SPARE_LANES = 16
# Caps each timer, so that none outlives a stopped node for long.
LONGEST_SLEEP = 600


@dataclass(slots=True, eq=False)
class _Lane:
    partition: str
    priority: int
    ranges: list[Range]
    timer: asyncio.TimerHandle | None = None


class RoundRobin:
    """The lanes of one queue, served round robin within each priority.

    A lane is ready, asleep until a given time, or parked while its partition is at its limit.
    """

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._lanes: dict[tuple[str, int], _Lane] = {}
        self._ready = [OrderedDict[_Lane, None]() for _ in PRIORITIES]
        self._parked: dict[str, set[_Lane]] = {}
        self._requested: list[_Lane] = []
        self._deferred: list[LaneRange] = []

    @property
    def has_ready_lanes(self) -> bool:
        return any(self._ready)

    @property
    def has_partitions(self) -> bool:
        return len(self._lanes) > sum((NO_PARTITION, each) in self._lanes for each in PRIORITIES)

    def cursor(self, now: int) -> Cursor:
        """Return a cursor that takes over the jobs that have no partition.

        Jobs that are not due by `now` are ahead of the cursor.
        """
        cursor = Cursor()
        cursor.advance(now, None)
        cursor.add(span for lane in self._lanes.values() for span in lane.ranges)
        return cursor

    def ranges_of(self, partition: str, priority: int) -> list[Range]:
        lane = self._lanes.get((partition, priority))
        return lane.ranges if lane else []

    def add(self, ranges: Iterable[LaneRange]) -> None:
        """Note where jobs have appeared. Deferred during a claim, which has not looked there."""
        if self._requested:
            self._deferred += ranges
            return
        for partition, span in ranges:
            if (lane := self._lanes.get((partition, span.priority))) is None:
                lane = self._lanes[partition, span.priority] = _Lane(partition, span.priority, [])
            if not lane.ranges or span.first < lane.ranges[0].first:
                self._make_ready(lane)
            lane.ranges = merged([*lane.ranges, span], _MOST_RANGES)

    def next_lanes(self, free: int) -> list[LaneRequest]:
        """Return the lanes to claim from next, the most urgent priority first."""
        self._end_claim()  # The previous claim may have failed.
        requests: list[LaneRequest] = []
        for ready in self._ready if free else ():
            for place, lane in enumerate(islice(ready, free + _SPARE_LANES - len(requests))):
                self._requested.append(lane)
                requests.append(LaneRequest(lane.partition, lane.ranges, len(ready) - place))
        return requests

    def learn(self, result: FairClaimResult) -> None:
        for lane, lane_result in zip(self._requested, result.lanes, strict=False):
            self._move(lane, lane_result, result)
        self.unpark(self._parked.keys() - result.saturated)
        self._end_claim()

    def unpark(self, partitions: Iterable[str]) -> None:
        for partition in partitions:
            for lane in self._parked.pop(partition, ()):
                self._make_ready(lane)

    def wake_all(self) -> None:
        for lane in self._lanes.values():
            self._make_ready(lane)

    def _move(self, lane: _Lane, lane_result: LaneResult, result: FairClaimResult) -> None:
        ready = self._ready[lane.priority]
        if lane_result.next is None:
            del ready[lane], self._lanes[lane.partition, lane.priority]
            return
        lane.ranges = [
            span._replace(first=max(span.first, lane_result.next))
            for span in lane.ranges
            if span.last >= lane_result.next
        ]
        if lane_result.until is not None:
            del ready[lane]
            seconds = min((lane_result.until - result.now) / 1e6, LONGEST_SLEEP)
            lane.timer = asyncio.get_running_loop().call_later(seconds, self._make_ready, lane)
        elif lane.partition != NO_PARTITION and lane.partition in result.saturated:
            del ready[lane]
            self._parked.setdefault(lane.partition, set()).add(lane)
        elif lane_result.passed:
            ready.move_to_end(lane)

    def _make_ready(self, lane: _Lane) -> None:
        """Mark the lane as ready. A lane that is already ready keeps its place in the order."""
        if lane.timer is not None:
            lane.timer.cancel()
            lane.timer = None
        if lane.partition in self._parked:
            self._parked[lane.partition].discard(lane)
        self._ready[lane.priority][lane] = None
        self._wake()

    def _end_claim(self) -> None:
        deferred, self._deferred, self._requested = self._deferred, [], []
        self.add(deferred)
