"""Charges a call to its run's accounts and its tenant's cap: first its bound, then its usage."""

import asyncio
import json
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeVar

import psycopg

from stepwell.agents.budgets.budget import read_accounts
from stepwell.agents.budgets.held_back import HeldBack
from stepwell.agents.budgets.output_limit import Wanted
from stepwell.agents.budgets.prices import WorstPrices
from stepwell.agents.errors import OverBudget, OverCap, WaitForCap
from stepwell.agents.ledger.backlog import Backlog
from stepwell.agents.ledger.caps import Unit, expect_change
from stepwell.agents.ledger.entries import Charged, LedgerEntry, Payer, model_name
from stepwell.agents.ledger.turnstile import run_in_turn
from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db.connection import is_transient
from stepwell.queue.db.statement import Statement, nothing
from stepwell.runtime.connections.database import Database

T = TypeVar("T")

# A settlement sends no notification, so a call that waits for one polls at this interval.
_PAUSE = 0.5


@dataclass(frozen=True)
class Reservation:
    id: uuid.UUID
    input_tokens: int
    output_tokens: int
    prices: WorstPrices | None
    called_at: datetime | None = None
    """With the job's id, the key of the call's entry in the ledger."""


class Accounts:
    """All that one call must reserve with: the ledger, and any cap or accounts of a budget."""

    def __init__(
        self,
        database: Database,
        backlog: Backlog,
        payer: Payer,
        budget: str | None,
        cap: Unit | None,
        abreast: set[uuid.UUID],
        call: Mapping[str, Any] | None = None,
    ) -> None:
        """`abreast` has this attempt's calls that have a reservation, or are asking for one.

        `call` is stored with each charge to the budget: see sql/charges.sql.
        """
        self._call = call or {}
        self._database = database
        self._backlog = backlog
        self._payer = payer
        self._budget = budget
        self._accounts = accounts = read_accounts(budget or "[]")
        self._cap = cap
        self._abreast = abreast
        self.is_of_sub_agent = len(accounts) > 1
        self.needs_prices = cap == "dollars" or any(a.max_dollars is not None for a in accounts)
        self.bounds_output = (
            self.needs_prices or cap is not None or any(a.max_tokens is not None for a in accounts)
        )
        self.bounds_calls = self.bounds_output or any(a.max_turns is not None for a in accounts)

    async def reserve(
        self, model: str, input_tokens: int, output: Wanted, prices: WorstPrices | None
    ) -> Reservation:
        """Reserve the most that a call can cost, or raise OverBudget, HeldBack or WaitForCap.

        The reservation commits in its own transaction, so that no crash can undo it.
        """
        least = Reservation(uuid.uuid4(), input_tokens, output.least, prices)
        self._abreast.add(least.id)
        # As a task, it also lets the calls that began together count one another.
        asking = asyncio.create_task(self._reserve(model, least, output))
        try:
            return await asyncio.shield(asking)
        except BaseException as error:
            self._abreast.discard(least.id)
            if isinstance(error, asyncio.CancelledError):
                self._backlog.start(self._withdraw(asking))
            elif (self._cap is not None or self._budget is None) and is_transient(error):
                raise HeldBack("the tenant cannot be charged", _PAUSE, "database") from error
            raise

    async def settle(
        self, reservation: Reservation, charged: Charged | None, turns: int, *, failed: bool = False
    ) -> None:
        """Replace a reservation with what its call is charged, if anything."""
        self._abreast.discard(reservation.id)
        entry: LedgerEntry = {"called_at": str(reservation.called_at), "job_id": self._payer.job_id}
        if charged:
            entry |= {**charged.columns(), "outcome": _outcome(charged, failed)}
        statement = Statement(
            "select {schema}.settle_entry("
            "%(charged)s::jsonb, %(capped)s, %(top)s, %(id)s, %(turns)s)",
            {
                "charged": json.dumps(entry),
                "capped": self._cap is not None,
                "top": self._accounts[0].run if self._accounts else None,
                "id": reservation.id,
                "turns": turns,
            },
            nothing,
        )
        try:
            await self._run(statement)
        except (asyncio.CancelledError, DatabaseUnavailable, psycopg.Error):
            self._backlog.start(self._backlog.write(statement))
            raise

    async def add(self, charged: Charged, turns: int) -> None:
        """Charge the budget what has been spent without a reservation, whatever its limits are."""
        if self._budget is not None:
            await self._database.run(
                Statement(
                    "select {schema}.charge_accounts("
                    "%(of)s, %(tokens)s, %(dollars)s, %(turns)s, %(job)s, %(call)s::jsonb)",
                    {
                        "of": self._budget,
                        "tokens": charged.usage.total_tokens,
                        "dollars": charged.dollars,
                        "turns": turns,
                        "job": self._payer.job_id,
                        "call": json.dumps({**self._call, **_outcome(charged, failed=False)}),
                    },
                    nothing,
                )
            )

    def no_price(self, model: str) -> OverBudget:
        error = OverCap if self._cap == "dollars" else OverBudget
        return error(
            f"the {error.reason} is in dollars, and {model} has no known price: give the "
            f'agent prices={{"{model}": Price(...)}}, or install "stepwell[prices]"'
        )

    async def _withdraw(self, asking: asyncio.Task[Reservation]) -> None:
        """A cancel cannot stop a commit that is on its way, so wait for it and then undo it."""
        with suppress(HeldBack, OverBudget, WaitForCap, DatabaseUnavailable, psycopg.Error):
            await self.settle(await asking, None, turns=0)

    async def _run(self, statement: Statement[T]) -> T:
        if self._cap is None:
            return await self._database.run(statement)
        return await run_in_turn(self._database, self._payer.partition, statement)

    async def _reserve(self, model: str, least: Reservation, output: Wanted) -> Reservation:
        for_input, per_output = least.prices or (None, None)
        named = {"model": model_name(model)}
        statement = Statement(
            """
            select * from {schema}.open_entry(
                %(entry)s::jsonb, %(capped)s, %(accounts)s, %(id)s, %(input)s, %(least)s, %(most)s,
                %(for_input)s, %(per_output)s, %(usual)s, %(ample)s, %(abreast)s
            )
            """,
            {
                "entry": json.dumps(
                    {**self._payer.columns, **named, "call": {**self._call, **named}}
                ),
                "capped": self._cap is not None,
                "accounts": self._budget,
                "id": least.id,
                "input": least.input_tokens,
                "for_input": for_input,
                "per_output": per_output,
                "abreast": len(self._abreast),
                **output._asdict(),
            },
            lambda rows: rows[0],
        )
        granted, short_of, remaining, wait, signal, called_at = await self._run(statement)
        if granted is not None:
            return replace(least, output_tokens=granted, called_at=called_at)
        if wait:
            raise HeldBack("other calls have reserved all that is left", _PAUSE, "budget")
        if signal is not None:
            if await self._run(expect_change(self._payer.job_id, self._payer.partition, signal)):
                raise WaitForCap(signal, float(remaining))
            return await self._reserve(model, least, output)
        if short_of == "price":  # The cap was in tokens a moment ago.
            raise OverCap(f"the cap is in dollars, and {model} has no known price")
        raise _refusal(least, short_of, remaining)


def _outcome(charged: Charged, failed: bool) -> dict[str, Any]:
    kept = ("model", "input_tokens", "output_tokens", "is_bound")
    columns = charged.columns()
    return {"failed": failed, **{name: columns[name] for name in kept if name in columns}}


def _refusal(least: Reservation, short_of: str, remaining: Decimal) -> OverBudget:
    size = f"up to {least.input_tokens:,} tokens in and at least {least.output_tokens:,} out"
    match short_of:
        case "cap":  # A model may be told this, so it has none of the tenant's amounts.
            return OverCap(f"what is left of the tenant's cap cannot cover a call of {size}")
        case "tokens":
            return OverBudget(f"{max(remaining, 0):,} tokens are left, for a call of {size}")
        case "dollars" if least.prices:
            return OverBudget(
                f"${max(remaining, 0):.6f} is left, and a call of {size} "
                f"may cost ${least.prices.of(least.output_tokens):.6f}"
            )
        case "turns":
            return OverBudget("the budget's turns are used up")
    return OverBudget("a run whose budget this one shares has been deleted")
