"""A queue's limits across all nodes: their values, and the statements that keep them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypedDict

from stepwell.errors import InvalidInput
from stepwell.queue import checks
from stepwell.queue.db.statement import Statement, nothing, scalar
from stepwell.queue.lifecycle.claim import Claim
from stepwell.queue.limits.rates import Rate


class LimitChanges(TypedDict, total=False):
    """Changes to some of a queue's `Limits`. A value of None removes that limit."""

    global_limit: int | None
    rate: Rate | None
    partition_limit: int | None
    partition_rate: Rate | None


NAMES = tuple(LimitChanges.__annotations__)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits on a queue that hold across all nodes.

    Attributes:
        global_limit: How many of the queue's jobs may run at once.
        rate: How much weight may start in a period. A job weighs 1 unless it says otherwise.
        partition_limit: How many jobs of any one partition may run at once.
        partition_rate: How much weight each partition may start in a period.
    """

    global_limit: int | None = None
    rate: Rate | None = None
    partition_limit: int | None = None
    partition_rate: Rate | None = None

    def __post_init__(self) -> None:
        self.stored()

    def stored(self) -> dict[str, Any]:
        """Return the limits that are set, in the form that the database stores."""
        values = {name: getattr(self, name) for name in NAMES}
        return encode({name: value for name, value in values.items() if value is not None})

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Self:
        """Build `Limits` from the form that `stored()` returns. Unknown names are ignored."""
        values: dict[str, Any] = {
            name: Rate(value["amount"], value["per"] / 1e6) if isinstance(value, dict) else value
            for name, value in stored.items()
            if name in NAMES
        }
        return cls(**values)


def encode(limits: Mapping[str, object]) -> dict[str, Any]:
    return {checks.one_of("limit", name, NAMES): _encode(name, limits[name]) for name in limits}


def _encode(name: str, value: object) -> object:
    if value is None:
        return None
    if name.endswith("limit"):
        return checks.integer(name, value, 1)
    if not isinstance(value, Rate):
        raise InvalidInput(f"{name} must be a Rate, as in Rate(100, per=60), not {value!r:.60}")
    return value.stored


def correct_weight(claim: Claim, weight: int, notify: bool) -> Statement[bool]:
    """Replaces the weight that the claim was charged in its queue's rates.

    Returns False if the claim no longer holds.
    """
    change = checks.integer("a weight", weight, 0) - claim.weight
    return Statement(
        "select {schema}.correct_weight(%(id)s, %(token)s, %(change)s, %(notify)s)",
        {"id": claim.id, "token": claim.token, "change": change, "notify": notify},
        scalar,
    )


def review() -> Statement[None]:
    """Drops the shares and the declared limits of nodes that are no longer registered."""
    return Statement("select {schema}.review_all_limits()", {}, nothing)


def prune_tallies(limit: int, held: int) -> Statement[int]:
    """Deletes expired tallies. `held` is how many transactions the vacuum horizon lags by."""
    return Statement(
        "select {schema}.prune_tallies(%(limit)s, %(held)s)", {"limit": limit, "held": held}, scalar
    )
