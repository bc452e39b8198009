"""Whose turn it is: a node's view of the lanes of one queue that have jobs."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from stepwell.queue.jobs.new_job import PRIORITIES
from stepwell.queue.lifecycle.cursor import Cursor, Range, merged
from stepwell.queue.lifecycle.lanes import NO_PARTITION, Offer, Round, Sighting, Visit

_MOST_RANGES = 8
# Other nodes empty lanes too, and a claim should not come up short for that.
_SPARE_OFFERS = 16
# So that no timer long outlives a node that has stopped.
LONGEST_SLEEP = 600


@dataclass(slots=True, eq=False)
class _Lane:
    partition: str
    priority: int
    ranges: list[Range]
    timer: asyncio.TimerHandle | None = None


class RoundRobin:
    """A lane is in line, asleep until a time, or parked while its partition is at its limit."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._lanes: dict[tuple[str, int], _Lane] = {}
        self._lines = [OrderedDict[_Lane, None]() for _ in PRIORITIES]
        self._parked: dict[str, set[_Lane]] = {}
        self._offered: list[_Lane] = []
        self._sighted: list[Sighting] = []

    @property
    def has_turns(self) -> bool:
        return any(self._lines)

    @property
    def has_partitions(self) -> bool:
        return len(self._lanes) > sum((NO_PARTITION, each) in self._lanes for each in PRIORITIES)

    def cursor(self, now: int) -> Cursor:
        """Takes over the jobs of no partition. Those not due by `now` are ahead of it."""
        cursor = Cursor()
        cursor.advance(now, None)
        cursor.add(span for lane in self._lanes.values() for span in lane.ranges)
        return cursor

    def add(self, sightings: Iterable[Sighting]) -> None:
        """Note where jobs have appeared. A claim that is under way has not looked there."""
        if self._offered:
            self._sighted += sightings
            return
        for partition, span in sightings:
            if (lane := self._lanes.get((partition, span.priority))) is None:
                lane = self._lanes[partition, span.priority] = _Lane(partition, span.priority, [])
            if not lane.ranges or span.first < lane.ranges[0].first:
                self._line_up(lane)
            lane.ranges = merged([*lane.ranges, span], _MOST_RANGES)

    def offer(self, free: int) -> list[Offer]:
        """The lanes that are next in line, the most urgent priority first."""
        self._end_claim()  # The last one may have failed.
        offers: list[Offer] = []
        for line in self._lines if free else ():
            for place, lane in enumerate(islice(line, free + _SPARE_OFFERS - len(offers))):
                self._offered.append(lane)
                offers.append(Offer(lane.partition, lane.ranges, len(line) - place))
        return offers

    def learn(self, round: Round) -> None:
        for lane, visit in zip(self._offered, round.visits, strict=False):
            self._move(lane, visit, round)
        self.unpark(self._parked.keys() - round.saturated)
        self._end_claim()

    def unpark(self, partitions: Iterable[str]) -> None:
        for partition in partitions:
            for lane in self._parked.pop(partition, ()):
                self._line_up(lane)

    def wake_all(self) -> None:
        for lane in self._lanes.values():
            self._line_up(lane)

    def _move(self, lane: _Lane, visit: Visit, round: Round) -> None:
        line = self._lines[lane.priority]
        if visit.next is None:
            del line[lane], self._lanes[lane.partition, lane.priority]
            return
        lane.ranges = [
            span._replace(first=max(span.first, visit.next))
            for span in lane.ranges
            if span.last >= visit.next
        ]
        if visit.until is not None:
            del line[lane]
            seconds = min((visit.until - round.now) / 1e6, LONGEST_SLEEP)
            lane.timer = asyncio.get_running_loop().call_later(seconds, self._line_up, lane)
        elif lane.partition != NO_PARTITION and lane.partition in round.saturated:
            del line[lane]
            self._parked.setdefault(lane.partition, set()).add(lane)
        elif visit.passed:
            line.move_to_end(lane)

    def _line_up(self, lane: _Lane) -> None:
        """It keeps its place if it has one."""
        if lane.timer is not None:
            lane.timer.cancel()
            lane.timer = None
        if lane.partition in self._parked:
            self._parked[lane.partition].discard(lane)
        self._lines[lane.priority][lane] = None
        self._wake()

    def _end_claim(self) -> None:
        sighted, self._sighted, self._offered = self._sighted, [], []
        self.add(sighted)
