"""The exchange: one round trip that commits a group of outcomes, reads wake-ups, and claims."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from stepwell.queue.db.statement import Statement
from stepwell.queue.lifecycle.claim import Claim, read_claims
from stepwell.queue.lifecycle.cursor import Position, Range
from stepwell.queue.lifecycle.finish import Finished, Outcome, encode_group
from stepwell.queue.lifecycle.lanes import FairClaimResult, LaneRange, LaneRequest, Share


class WakeupCursor(NamedTuple):
    """How far the wake-ups have been read: the reading transaction's snapshot and own id."""

    snapshot: str | None = None
    xid: str | None = None


class ClaimRequest(NamedTuple):
    """A request to claim up to `free` jobs. Successors that are born claimed count against it."""

    queue: str
    free: int
    ranges: Sequence[Range]
    suspects: bool
    busy: int = 0
    staging: bool = True
    """Whether to ask when the next job falls due."""
    horizon: float | None = None
    """How many seconds ahead to look for that job, in place of the exchange's horizon."""


class FairClaimRequest(NamedTuple):
    """A request to claim jobs from lanes, within the queue's limits.

    If `free` is 0, the request only reports the node's share.
    """

    queue: str
    free: int
    lanes: Sequence[LaneRequest]
    share: Share | None
    """None if the node knows of no limit that counts running jobs."""
    suspects: bool = False
    busy: int = 0


class Scan(NamedTuple):
    """How far a claim scanned. `reached` is None if it found fewer jobs than it asked for."""

    now: int
    reached: tuple[int, Position] | None
    next_due: int | None


class Control(NamedTuple):
    """What operators have set for a queue."""

    paused: bool = False
    limit: int | None = None
    limits: Mapping[str, Any] | None = None
    """The limits that hold across all nodes, in their stored form."""


_UNSET = Control()


@dataclass(slots=True)
class ExchangeResult:
    now: int
    wakeup_cursor: WakeupCursor
    finished: Finished
    claims: list[Claim]
    controls: dict[str, Control]
    """The controls of each queue that took part."""
    scans: dict[str, Scan] = field(default_factory=dict)
    fair_claims: dict[str, FairClaimResult] = field(default_factory=dict)
    woken: dict[str, list[LaneRange]] = field(default_factory=dict)


def exchange(
    *,
    claimant: Mapping[str, Any],
    queues: Sequence[str],
    outcomes: Sequence[Outcome],
    free_slots: Mapping[str, int],
    requests: Sequence[ClaimRequest | FairClaimRequest],
    wakeup_cursor: WakeupCursor,
    horizon: float,
    notify: bool,
    node_limits: Mapping[str, int] | None = None,
    served: str = "",
) -> Statement[ExchangeResult]:
    """Build the statement of one exchange.

    Args:
        queues: The queues that take part. Their controls and wake-ups are read.
        served: More queues whose wake-ups are read, as `encode_served` gives them.
        free_slots: For each queue, how many successors may be born claimed.
        node_limits: The per-node limits that `free_slots` was computed from. If an operator has
            since set a lower limit, no successor is born claimed in that queue.
    """
    body = to_json(
        {
            "taker": claimant,
            "queues": queues,
            "served": served,
            "room": free_slots,
            "slots": node_limits,
            "claims": [_encode_request(request) for request in requests],
            "snapshot": wakeup_cursor.snapshot,
            "xid": wakeup_cursor.xid,
            "horizon": horizon,
            "notify": notify,
        }
    )
    return Statement(
        "select {schema}.exchange(%(request)s, %(outcomes)s, %(attached)s)::text",
        {"request": body.decode(), **encode_group(outcomes)},
        lambda rows: _read(claimant["token"], queues, from_json(rows[0][0])),
    )


def encode_served(queues: Iterable[str]) -> str:
    return "\n".join(["", *queues, ""])


def _encode_request(request: ClaimRequest | FairClaimRequest) -> dict[str, Any]:
    if isinstance(request, FairClaimRequest):
        fields = request._asdict()
        lanes = [lane.encoded() for lane in fields.pop("lanes")]
        return {**fields, "lanes": lanes, "share": request.share and request.share._asdict()}
    ranges = [(priority, *first, *last) for priority, first, last in request.ranges]
    return {**request._asdict(), "ranges": ranges}


def _read(token: int, queues: Sequence[str], reply: Mapping[str, Any]) -> ExchangeResult:
    finished, suspect = reply["finished"] or {}, reply["suspect"]
    result = ExchangeResult(
        reply["now"],
        WakeupCursor(reply["snapshot"], reply["xid"]),
        Finished.read(finished),
        read_claims(token, finished.get("claimed"), born_claimed=True),
        dict.fromkeys(queues, _UNSET),
    )
    for queue, values in (reply["controls"] or {}).items():
        result.controls[queue] = Control(*values[:3])
    if suspect is not None:
        result.claims += read_claims(token, [suspect])
    for queue, scan in reply["claims"] or ():
        if scan is not None:
            result.claims += read_claims(token, scan["jobs"])
            reached = scan["reached"] and (scan["reached"][0], tuple(scan["reached"][1:]))
            result.scans[queue] = Scan(scan["now"], reached, scan["next_due"])
    for queue, fair in reply["rounds"] or ():
        result.claims += read_claims(token, fair.get("jobs"))
        result.fair_claims[queue] = FairClaimResult.read(fair)
    for queue, priority, first_at, first_id, last_at, last_id, partition in reply["woken"] or ():
        span = Range(priority, (first_at, first_id), (last_at, last_id))
        result.woken.setdefault(queue, []).append((partition, span))
    return result
