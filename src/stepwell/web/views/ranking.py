"""The rows of one table of the Usage page: the largest, and the rest in one sum."""

from collections.abc import Mapping
from dataclasses import dataclass
from heapq import nlargest
from operator import attrgetter, sub
from typing import Any, Literal

from stepwell.agents.ledger.breakdown import Amounts, total_of

Measure = Literal["dollars", "tokens"]


@dataclass(frozen=True)
class Ranking:
    rows: list[tuple[Any, Amounts]]
    others: int
    rest: Amounts
    """The sum of the `others`, so that a table adds up to the total."""


def largest(amounts: Mapping[Any, Amounts], total: Amounts, measure: Measure, most: int) -> Ranking:
    size = attrgetter(measure, "tokens")
    rows = nlargest(most, amounts.items(), key=lambda row: (size(row[1]), row[0] or ""))
    return _with_rest(rows, len(amounts), total)


def latest(amounts: Mapping[Any, Amounts], total: Amounts, most: int) -> Ranking:
    return _with_rest(nlargest(most, amounts.items()), len(amounts), total)


def _with_rest(rows: list[tuple[Any, Amounts]], count: int, total: Amounts) -> Ranking:
    shown = total_of(each for _, each in rows)
    return Ranking(rows, count - len(rows), Amounts._make(map(sub, total, shown)))
