"""Caps as a page shows them, and changes that apply only while a cap is still as it was shown."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal

from stepwell.agents.ledger.caps import Unit
from stepwell.queue.db.statement import Statement, scalar

_NO_CAP = dict.fromkeys(("amount", "unit", "per", "when_spent"))


@dataclass(frozen=True)
class CapTerms:
    limit: Decimal
    unit: Unit
    per: Literal["day", "month"]
    when_spent: Literal["fail", "wait"]


@dataclass(frozen=True)
class CapEffect:
    """What the share that is spent does not tell: a cap may bind nobody, or fit no call."""

    has_calls: bool
    waiting: bool
    failed_run: str | None
    """A run that failed at the cap in its present period, if no call has been made since."""
    failed_at: datetime | None


def effects_on(tenants: list[str]) -> Statement[dict[str, CapEffect]]:
    return Statement(
        "select * from {schema}.effects_of_caps(%(tenants)s)",
        {"tenants": tenants},
        lambda rows: {name: CapEffect(*facts) for name, *facts in rows},
    )


def terms_of(partition: str | None, after: str, limit: int) -> Statement[dict[str, CapTerms]]:
    """One tenant's cap, or a page of all. Unlike `Caps.list`, this never sums the ledger."""
    chosen = "partition > %(after)s" if partition is None else "partition = %(partition)s"
    return Statement(
        "select partition, amount, unit, per, when_spent from {schema}.caps "
        f"where {chosen} order by partition limit %(limit)s",
        {"partition": partition, "after": after, "limit": limit},
        lambda rows: {name: CapTerms(*terms) for name, *terms in rows},
    )


def change(
    partition: str, shown: CapTerms | None, new: Mapping[str, object] | None, notify: bool
) -> Statement[bool]:
    """`new` comes from `checked_terms`, and None removes the cap. Gives False if it has changed."""
    return Statement(
        "select {schema}.change_shown_cap(%(partition)s, %(shown)s, %(terms)s, "
        "%(amount)s, %(unit)s, %(per)s, %(when_spent)s, %(notify)s)",
        {
            "partition": partition,
            "shown": shown and shown.limit,
            "terms": shown and [shown.unit, shown.per, shown.when_spent],
            **(new or _NO_CAP),
            "notify": notify,
        },
        scalar,
    )
