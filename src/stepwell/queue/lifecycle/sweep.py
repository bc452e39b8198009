"""Looking for claimable jobs without locking them, which also finds those that claims skip."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic_core import to_json

from stepwell.queue.db.statement import Rows, Statement
from stepwell.queue.lifecycle.cursor import END, Range

PAGE = 2000
"""The most lanes or ranges that one statement covers."""


class Stretch(NamedTuple):
    """A range of one lane."""

    queue: str
    partition: str
    span: Range


def to_end_of_its_time(span: Range) -> Range:
    """Extend a range over all jobs of its last run time, which an index scan would read anyway."""
    return Range(span.priority, span.first, (span.last[0], END[1]))


def lanes(
    queues: Sequence[str], start: str, claimant: Mapping[str, Any]
) -> Statement[list[Stretch]]:
    """Finds the first claimable job of each lane, reading every dead row on the way.

    It begins at the partition `start` of the first queue. A result of `PAGE` lanes may be
    incomplete: go on from the last lane's queue and partition.
    """
    return Statement(
        "select * from {schema}.sweep_queues(%(queues)s::text[], %(from)s, %(claimant)s, %(most)s)",
        {
            "queues": list(queues),
            "from": start,
            "claimant": to_json(claimant).decode(),
            "most": PAGE,
        },
        lambda rows: [
            Stretch(row[0], row[1], Range(row[2], (row[3], row[4]), END)) for row in rows
        ],
    )


def narrow(stretches: Sequence[Stretch], claimant: Mapping[str, Any]) -> Statement[list[Stretch]]:
    """Returns the parts of the stretches that may still have claimable jobs.

    The first job of a stretch is parted from the rest, which begins at the second. Otherwise a row
    that stays locked would have all the dead rows after it read again and again.
    """

    def read(rows: Rows) -> list[Stretch]:
        parts = []
        for index, is_first, at, job_id in rows:
            queue, partition, (priority, _, last) = stretches[index]
            span = Range(priority, (at, job_id), (at, job_id) if is_first else last)
            parts.append(Stretch(queue, partition, to_end_of_its_time(span)))
        return parts

    encoded = [
        (queue, partition, priority, [(*first, *last)])
        for queue, partition, (priority, first, last) in stretches
    ]
    return Statement(
        "select * from {schema}.sweep_ranges(%(stretches)s, %(claimant)s)",
        {"stretches": to_json(encoded).decode(), "claimant": to_json(claimant).decode()},
        read,
    )
