"""Caps on what a tenant may spend in a day or a month."""

import builtins
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal

from stepwell.errors import InvalidInput
from stepwell.queue import checks
from stepwell.queue.db.statement import Rows, Statement, nothing, scalar
from stepwell.runtime.app import App, core_of
from stepwell.runtime.client.blocking import blocking

Unit = Literal["dollars", "tokens"]


@dataclass(frozen=True, slots=True)
class Cap:
    """A tenant's cap, and what the tenant has spent in the present period."""

    partition: str
    limit: Decimal | int
    unit: Literal["dollars", "tokens"]
    """That of `limit` and `spent`. Dollars are a `Decimal`, and tokens an `int`."""
    per: Literal["day", "month"]
    when_spent: Literal["fail", "wait"]
    spent: Decimal | int
    """A call that is in flight, or whose reply was lost, counts at its bound."""
    resets_at: datetime


class Caps:
    """A client for the caps of the tenants in the app's schema. A tenant has at most one cap."""

    def __init__(self, app: App) -> None:
        self._database = core_of(app).database

    async def set(
        self,
        partition: str,
        *,
        dollars: float | Decimal | None = None,
        tokens: int | None = None,
        per: Literal["day", "month"] = "month",
        when_spent: Literal["fail", "wait"] = "fail",
    ) -> None:
        """Limit a tenant's `dollars` or `tokens` in each calendar day or month, in UTC.

        This replaces any cap that the tenant has. What it has already spent in the period counts.
        A run that meets the cap fails with the reason "cap", or with `when_spent="wait"` it waits
        until the cap is raised or the period turns.
        """
        await self._database.run(
            Statement(
                "select {schema}.set_cap("
                "%(partition)s, %(amount)s, %(unit)s, %(per)s, %(when_spent)s, %(notify)s)",
                {
                    "partition": checks.name("partition", partition),
                    **checked_terms(dollars, tokens, per, when_spent),
                    "notify": self._database.notify,
                },
                nothing,
            )
        )

    async def get(self, partition: str) -> Cap | None:
        """Return the tenant's cap, or None if it has none."""
        found = await self._database.run(_show(checks.name("partition", partition), "", 1))
        return found[0] if found else None

    async def list(self, *, limit: int = 100, after: str | None = None) -> builtins.list[Cap]:
        """List the caps by tenant. For the next page, pass the last `partition` as `after`."""
        start = "" if after is None else checks.name("after", after)
        return await self._database.run(_show(None, start, checks.integer("limit", limit, 1, 1000)))

    async def remove(self, partition: str) -> bool:
        """Remove the tenant's cap, so that its waiting runs go on. Returns False if it had none."""
        return await self._database.run(
            Statement(
                "select ({schema}.remove_cap(%(partition)s, %(notify)s)).partition is not null",
                {"partition": checks.name("partition", partition), "notify": self._database.notify},
                scalar,
            )
        )

    set_sync = blocking(set)
    get_sync = blocking(get)
    list_sync = blocking(list)
    remove_sync = blocking(remove)


def checked_terms(
    dollars: float | Decimal | None, tokens: int | None, per: str, when_spent: str
) -> dict[str, object]:
    """The columns of a new cap, apart from its tenant."""
    if (dollars is None) == (tokens is None):
        raise InvalidInput("a cap takes either dollars= or tokens=")
    return {
        "amount": _dollars(dollars)
        if tokens is None
        else checks.integer("a cap's tokens", tokens, 0, 2**53),
        "unit": "dollars" if tokens is None else "tokens",
        "per": checks.one_of("value of per", per, ("day", "month")),
        "when_spent": checks.one_of("value of when_spent", when_spent, ("fail", "wait")),
    }


def units_of_caps(partitions: list[str]) -> Statement[list[Unit | None]]:
    """For each tenant, the unit of its cap if it has one."""
    return Statement("select {schema}.units_of_caps(%(of)s)", {"of": partitions}, scalar)


def expect_change(job_id: int, partition: str | None, signal: str) -> Statement[bool]:
    """Gives False if the cap has changed already, so that the job must not wait for `signal`."""
    return Statement(
        "select {schema}.expect_change_of_cap(%(job)s, %(partition)s, %(signal)s)",
        {"job": job_id, "partition": partition, "signal": signal},
        scalar,
    )


def _show(partition: str | None, after: str, limit: int) -> Statement[list[Cap]]:
    def read(rows: Rows) -> list[Cap]:
        return [
            Cap(
                name,
                _in(unit, amount),
                unit,
                per,
                when_spent,
                _in(unit, spent),
                end.astimezone(UTC),
            )
            for name, amount, unit, per, when_spent, spent, end in rows
        ]

    return Statement(
        "select * from {schema}.show_caps(%(partition)s, %(after)s, %(limit)s)",
        {"partition": partition, "after": after, "limit": limit},
        read,
    )


def _dollars(given: object) -> Decimal:
    amount = checks.dollars("a cap's dollars", given)
    if amount > 10**12 or (amount and amount < Decimal("1e-12")):
        raise InvalidInput(f"a cap's dollars must be 0, or a trillionth to a trillion, not {given}")
    return amount


def _in(unit: Unit, amount: Decimal) -> Decimal | int:
    return amount if unit == "dollars" else int(amount)
