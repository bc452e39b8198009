"""Lanes: the jobs of one partition and priority, as a fair claim requests and reports them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from stepwell.queue.lifecycle.cursor import Position, Range

NO_PARTITION = ""

LaneRange = tuple[str, Range]
"""A partition, and where it has claimable jobs."""


class LaneRequest(NamedTuple):
    """A lane that a fair claim is to take jobs from, and where those jobs are."""

    partition: str
    ranges: Sequence[Range]
    peers: int = 1
    """How many lanes of its priority are still to be served, itself included."""

    def encoded(self) -> dict[str, Any]:
        return {
            "partition": self.partition,
            "priority": self.ranges[0].priority,
            "peers": self.peers,
            "ranges": [(*first, *last) for _, first, last in self.ranges],
        }


class Share(NamedTuple):
    """What a node runs, by partition."""

    epoch: int
    """It rises after a report that got no answer, and so may yet arrive, to be ignored."""
    running: Mapping[str, int]


class LaneResult(NamedTuple):
    """What came of one `LaneRequest`."""

    passed: int
    next: Position | None
    until: int | None
    """When the next job falls due, or its partition's rate has room for it."""


class FairClaimResult(NamedTuple):
    """What came of a fair claim. `lanes` has a result for each of the first few requests."""

    now: int
    lanes: list[LaneResult]
    saturated: frozenset[str]
    """The partitions that are at their limit, and `NO_PARTITION` if the whole queue is."""
    until: int | None
    """When it is worth trying the queue again."""
    cleared: bool
    """Whether it looked for a suspect, and there was none."""

    @classmethod
    def read(cls, reply: Mapping[str, Any]) -> Self:
        lanes = [
            LaneResult(passed, None if job_id is None else (at, job_id), until)
            for passed, at, job_id, until in reply.get("lanes") or ()
        ]
        saturated = frozenset(reply.get("saturated") or ())
        return cls(reply["now"], lanes, saturated, reply["until"], reply.get("suspect") == "none")
