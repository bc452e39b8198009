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
    """How many jobs a node is running, by partition."""

    epoch: int
    """Rises after a report that got no answer, so that the report is ignored if it arrives late."""
    running: Mapping[str, int]


class LaneResult(NamedTuple):
    """The result of one `LaneRequest`."""

    passed: int
    next: Position | None
    until: int | None
    """When the next job falls due, or when its partition's rate will allow it."""


class FairClaimResult(NamedTuple):
    """The result of a fair claim. `lanes` has a result for each request that the claim reached."""

    now: int
    lanes: list[LaneResult]
    saturated: frozenset[str]
    """The partitions that are at their limit, and `NO_PARTITION` if the whole queue is."""
    until: int | None
    """When it is worth trying the queue again."""
    found_no_suspect: bool
    """Whether the claim looked for a suspect and found none."""

    @classmethod
    def read(cls, reply: Mapping[str, Any]) -> Self:
        lanes = [
            LaneResult(passed, None if job_id is None else (at, job_id), until)
            for passed, at, job_id, until in reply.get("lanes") or ()
        ]
        saturated = frozenset(reply.get("saturated") or ())
        return cls(reply["now"], lanes, saturated, reply["until"], reply.get("suspect") == "none")
