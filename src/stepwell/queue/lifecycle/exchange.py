"""A node's one round trip: finish a group, read the wake-ups, and claim."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from stepwell.queue.db.statement import Statement
from stepwell.queue.lifecycle.claim import Claim, read_claims
from stepwell.queue.lifecycle.cursor import Position, Range
from stepwell.queue.lifecycle.finish import Finished, Outcome, encode_group
from stepwell.queue.lifecycle.lanes import Offer, Round, Share, Sighting


class Bookmark(NamedTuple):
    """How far the wake-ups have been read: the reading transaction's snapshot and own id."""

    snapshot: str | None = None
    xid: str | None = None


class Want(NamedTuple):
    """A claim to make. Successors that are born claimed come out of `free` first."""

    queue: str
    free: int
    ranges: Sequence[Range]
    suspects: bool
    busy: int = 0
    staging: bool = True
    """Whether to ask when the next job falls due."""


class WantInTurns(NamedTuple):
    """A claim from lanes, which passes the queue's limits. With none free, it only reports."""

    queue: str
    free: int
    offers: Sequence[Offer]
    share: Share | None
    """None if the node knows of no limit that counts running jobs."""
    suspects: bool = False
    busy: int = 0


class Scan(NamedTuple):
    """How far a claim got. It came up short if it `reached` nothing."""

    now: int
    reached: tuple[int, Position] | None
    next_due: int | None


class Control(NamedTuple):
    """What operators have set for a queue."""

    paused: bool = False
    limit: int | None = None
    limits: Mapping[str, Any] | None = None
    """Those across all nodes, as they are stored."""


@dataclass(slots=True)
class Exchanged:
    bookmark: Bookmark
    finished: Finished
    claims: list[Claim]
    controls: dict[str, Control]
    scans: dict[str, Scan] = field(default_factory=dict)
    rounds: dict[str, Round] = field(default_factory=dict)
    woken: dict[str, list[Sighting]] = field(default_factory=dict)


def exchange(
    *,
    taker: Mapping[str, Any],
    queues: Sequence[str],
    outcomes: Sequence[Outcome],
    room: Mapping[str, int],
    wants: Sequence[Want | WantInTurns],
    bookmark: Bookmark,
    horizon: float,
    notify: bool,
    slots: Mapping[str, int] | None = None,
) -> Statement[Exchanged]:
    """`room` is how many may be born claimed in each queue, if it still has so many `slots`."""
    request = to_json(
        {
            "claimant": taker,
            "queues": queues,
            "free_slots": room,
            "node_limits": slots,
            "claims": [_encode_want(want) for want in wants],
            "snapshot": bookmark.snapshot,
            "xid": bookmark.xid,
            "horizon": horizon,
            "notify": notify,
        }
    )
    return Statement(
        "select {schema}.exchange(%(request)s, %(outcomes)s, %(attached)s)::text",
        {"request": request.decode(), **encode_group(outcomes)},
        lambda rows: _read(taker["token"], from_json(rows[0][0])),
    )


def _encode_want(want: Want | WantInTurns) -> dict[str, Any]:
    if isinstance(want, WantInTurns):
        fields = want._asdict()
        lanes = [offer.encoded() for offer in fields.pop("offers")]
        return {**fields, "lanes": lanes, "share": want.share and want.share._asdict()}
    ranges = [(priority, *first, *last) for priority, first, last in want.ranges]
    return {**want._asdict(), "ranges": ranges}


def _read(token: int, reply: Mapping[str, Any]) -> Exchanged:
    finished, suspect = reply["finished"] or {}, reply["suspect"]
    result = Exchanged(
        Bookmark(reply["snapshot"], reply["xid"]),
        Finished.read(finished),
        read_claims(token, finished.get("claimed"), born_claimed=True),
        {queue: Control(*values[:3]) for queue, values in (reply["controls"] or {}).items()},
    )
    if suspect is not None:
        result.claims += read_claims(token, [suspect])
    for queue, scan in reply["claims"] or ():
        if scan is not None:
            result.claims += read_claims(token, scan["jobs"])
            reached = scan["reached"] and (scan["reached"][0], tuple(scan["reached"][1:]))
            result.scans[queue] = Scan(scan["now"], reached, scan["next_due"])
    for queue, turns in reply["rounds"] or ():
        result.claims += read_claims(token, turns.get("jobs"))
        result.rounds[queue] = Round.read(turns)
    for queue, priority, first_at, first_id, last_at, last_id, partition in reply["woken"] or ():
        span = Range(priority, (first_at, first_id), (last_at, last_id))
        result.woken.setdefault(queue, []).append((partition, span))
    return result
