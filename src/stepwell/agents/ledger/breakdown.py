"""The ledger of a period by tenant, agent, model and day at once, in statements of bounded size."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from operator import add
from typing import Any, NamedTuple

from stepwell.queue.db.statement import Routine, Statement

_SLICE = 100_000
"""How many entries one statement reads."""


class Amounts(NamedTuple):
    """As in `UsageSum`, but `dollars` is 0 if no call had a price."""

    calls: int = 0
    tokens: int = 0
    dollars: Decimal = Decimal(0)
    input_tokens: int = 0
    output_tokens: int = 0
    bound_calls: int = 0
    unpriced_calls: int = 0
    bound_dollars: Decimal = Decimal(0)
    """The part of `dollars` that is an estimate."""


def total_of(each: Iterable[Amounts]) -> Amounts:
    columns: Iterable[Any] = map(sum, zip(Amounts(), *each, strict=True))
    return Amounts._make(columns)


class Selection(NamedTuple):
    """The calls of some days in UTC. None is no condition."""

    partition: str | None
    agent: str | None
    model: str | None
    first: date
    last: date


@dataclass
class Breakdown:
    by: dict[str, dict[Any, Amounts]] = field(default_factory=lambda: defaultdict(dict))
    """For "partition", "agent", "model" and "day", the amounts of each of its values."""

    def add(self, key: str, value: object, more: Amounts) -> None:
        known = self.by[key].get(value)
        self.by[key][value] = more if known is None else Amounts._make(map(add, known, more))

    def copy(self) -> "Breakdown":
        return Breakdown(defaultdict(dict, {key: dict(rows) for key, rows in self.by.items()}))

    @property
    def total(self) -> Amounts:
        return total_of(self.by["day"].values())


def add_calls(
    into: Breakdown, chosen: Selection, since: datetime, until: datetime
) -> Routine[Breakdown]:
    """Adds the chosen calls from `since` to just before `until`, a slice at a time."""
    tenant = "" if chosen.partition is None else "partition = %(partition)s and"
    while since < until:
        given = {**chosen._asdict(), "since": since, "until": until, "size": _SLICE}
        # No index serves an agent or a model, so a slice is measured without them.
        last = yield Statement(
            f"select called_at from {{schema}}.ledger_entries where {tenant} "
            "called_at >= %(since)s and called_at < %(until)s "
            "order by called_at offset %(size)s limit 1",
            given,
            lambda rows: rows[0][0] if rows else None,
        )
        end = until if last is None else last + timedelta(microseconds=1)
        rows = yield Statement(
            "select * from {schema}.break_down_calls("
            "%(partition)s, %(agent)s, %(model)s, %(since)s, %(until)s)",
            {**given, "until": end},
            list,
        )
        for partition, agent, model, day, *sums in rows:
            if day is None:
                into.add("partition", partition, Amounts(*sums))
            else:
                for key, value in (("agent", agent), ("model", model), ("day", day)):
                    into.add(key, value, Amounts(*sums))
        since = end
    return into
