"""Where a queue's claimable jobs may still be, so that no claim walks over dead rows twice."""

from collections.abc import Iterable
from heapq import nlargest
from itertools import pairwise
from typing import NamedTuple

from stepwell.queue.jobs.new_job import PRIORITIES

Position = tuple[int, int]
"""A place in the order of claiming: a run time in microseconds, then an id."""

_LAST_ID = 2**63 - 1
START: Position = (0, 0)
END: Position = (2**58, _LAST_ID)

# If a priority has more ranges than this, the closest are merged, and the gap is scanned again.
_MAX_RANGES = 32


class Range(NamedTuple):
    """The positions of one priority from `first` to `last`, both included."""

    priority: int
    first: Position
    last: Position

    def covers(self, other: "Range") -> bool:
        return (
            self.priority == other.priority and self.first <= other.first <= other.last <= self.last
        )


class Cursor:
    """The ranges that claims still have to scan.

    Each priority has one open-ended range, whose start moves back only if the clock does, and any
    number of closed ranges behind it.
    """

    def __init__(self) -> None:
        self._ranges = [Range(priority, START, END) for priority in PRIORITIES]
        self._added: list[Range] = []

    @property
    def pending(self) -> list[Range]:
        """The ranges that claims have yet to scan, in no order."""
        return self._ranges + self._added

    def positions(self) -> dict[int, Position]:
        """Where each priority's open range starts."""
        return {priority: first for priority, first, last in self._ranges if last == END}

    def add(self, ranges: Iterable[Range]) -> bool:
        """Record where jobs have appeared, and return whether any are behind the cursor.

        The new ranges take effect at the next claim, because a claim that is already under way has
        not scanned them.
        """
        positions = self.positions()
        behind = [
            Range(priority, first, min(last, positions[priority]))
            for priority, first, last in ranges
            if first < positions[priority]
        ]
        self._added = merged(self._added + behind)
        return bool(behind)

    def ranges(self) -> list[Range]:
        """Return the ranges that the next claim should scan, in order."""
        if self._added:
            self._ranges = merged(self._ranges + self._added)
            self._added = []
        return self._ranges

    def advance(self, now: int, reached: tuple[int, Position] | None) -> None:
        """Drop the positions that a claim of `ranges()` has scanned.

        The claim has scanned everything that was due at `now`, up to `reached` if it stopped there.
        """
        remaining, stepped_back = [], False
        for priority, first, last in self._ranges:
            if reached is None or (priority, last) < reached:
                first = max(first, (now + 1, 0))
            elif (priority, first) <= reached:
                first = (reached[1][0], reached[1][1] + 1)
            if last == END and first > (now + 1, 0):
                first, stepped_back = (now + 1, 0), True
            if first <= last:
                remaining.append(Range(priority, first, last))
        self._ranges = merged(remaining) if stepped_back else remaining


def merged(ranges: list[Range], most: int = _MAX_RANGES) -> list[Range]:
    """Sort the ranges and merge overlaps, leaving at most `most` ranges for each priority."""
    result = []
    for priority in sorted({each.priority for each in ranges}):
        spans: list[Range] = []
        for each in sorted(each for each in ranges if each.priority == priority):
            if spans and each.first <= spans[-1].last:
                spans[-1] = spans[-1]._replace(last=max(spans[-1].last, each.last))
            else:
                spans.append(each)
        result += spans if len(spans) <= most else _keeping_widest_gaps(spans, most - 1)
    return result


def _keeping_widest_gaps(spans: list[Range], gaps: int) -> list[Range]:
    starts = nlargest(
        gaps, range(1, len(spans)), lambda i: spans[i].first[0] - spans[i - 1].last[0]
    )
    bounds = pairwise([0, *sorted(starts), len(spans)])
    return [spans[start]._replace(last=spans[end - 1].last) for start, end in bounds]
