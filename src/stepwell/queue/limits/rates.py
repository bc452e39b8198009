"""Rates, and the statements that spend from a named rate."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from stepwell.errors import InvalidInput
from stepwell.queue import checks
from stepwell.queue.checks import Duration
from stepwell.queue.db.statement import Statement, nothing

MAX_AMOUNT = 10**15

_SHORTEST_PERIOD = 0.001
_WRITTEN = re.compile(r"([0-9]{1,16})/([0-9]{1,10}(?:\.[0-9]{1,6})?)?([smhd])")


@dataclass(frozen=True, init=False)
class Rate:
    """At most `amount` in any `per` seconds, across all nodes."""

    amount: int
    per: float

    def __init__(self, amount: int, per: Duration = 1) -> None:
        object.__setattr__(self, "amount", checks.integer("a rate's amount", amount, 1, MAX_AMOUNT))
        object.__setattr__(self, "per", checks.seconds("a rate's period", per, zero=False))
        if self.per < _SHORTEST_PERIOD:
            raise InvalidInput(f"a rate's period must be at least a millisecond, not {per!r}")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a rate that is written like "100/60s", "100/m" or "5000/1d"."""
        if not (match := _WRITTEN.fullmatch(text)):
            raise InvalidInput(f"a rate is written like 100/60s or 100/m, not {text[:60]!r}")
        return cls(int(match[1]), per=float(match[2] or 1) * checks.UNIT_SECONDS[match[3]])

    @property
    def stored(self) -> dict[str, int]:
        """The rate in the form of the SQL type `rate`, with the period in microseconds."""
        return {"amount": self.amount, "per": round(self.per * 1e6)}

    def __str__(self) -> str:
        return f"{self.amount}/{f'{self.per:f}'.rstrip('0').rstrip('.')}s"


@dataclass(frozen=True)
class Cost:
    """A weight to take from the rate called `name`. Use the same period for a name everywhere."""

    name: str
    rate: Rate
    weight: int = 1

    def __post_init__(self) -> None:
        checks.name("a rate's name", self.name)
        checks.integer("a weight", self.weight, 0, MAX_AMOUNT)
        if not isinstance(self.rate, Rate):
            raise InvalidInput(f"a cost needs a Rate, not {type(self.rate).__name__}")


def take(costs: Sequence[Cost]) -> Statement[tuple[int, float]]:
    """Takes all of the costs or none of them.

    Returns the database's time and the seconds to wait. The wait is 0 if the costs were taken.
    """
    by_name = {cost.name: {**cost.rate.stored, "weight": cost.weight} for cost in costs}
    if len(by_name) < len(costs):
        raise InvalidInput("two costs name the same rate: add their weights up")
    return Statement(
        "select taken_at, coalesce(wait, 0) from {schema}.take_rates(%(costs)s)",
        {"costs": json.dumps(by_name)},
        lambda rows: (rows[0][0], rows[0][1] / 1e6),
    )


def correct(cost: Cost, taken_at: int, change: int) -> Statement[None]:
    return Statement(
        "select {schema}.correct_rate(%(name)s, %(rate)s, %(at)s, %(change)s)",
        {"name": cost.name, "rate": json.dumps(cost.rate.stored), "at": taken_at, "change": change},
        nothing,
    )
