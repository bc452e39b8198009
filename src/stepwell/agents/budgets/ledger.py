"""Charges a model call to a run's accounts: first its upper bound, and then its actual usage."""

import uuid
from dataclasses import dataclass
from decimal import Decimal

from stepwell.agents.budgets.budget import read_accounts
from stepwell.agents.budgets.held_back import HeldBack
from stepwell.agents.budgets.prices import Tariff, at_worst
from stepwell.agents.errors import OverBudget
from stepwell.agents.models import Usage
from stepwell.queue.db.statement import Statement, nothing
from stepwell.runtime.connections.database import Database

# A settlement sends no notification, so a call that waits for one polls at this interval.
_PAUSE = 0.5


@dataclass(frozen=True)
class Reservation:
    id: uuid.UUID
    bound: Usage
    """The reserved usage. Its `output_tokens` is the limit that the call must be given."""
    dollars: Decimal | None
    tariff: Tariff | None


class Ledger:
    def __init__(self, database: Database, accounts: str, job_id: int) -> None:
        self._database = database
        self._stored = accounts
        self._accounts = read_accounts(accounts)
        self._job_id = job_id
        self.needs_prices = any(each.max_dollars is not None for each in self._accounts)
        self.bounds_output = self.needs_prices or any(
            each.max_tokens is not None for each in self._accounts
        )
        self.bounds_calls = self.bounds_output or any(
            each.max_turns is not None for each in self._accounts
        )

    async def reserve(
        self, input_tokens: int, least_output: int, most_output: int, tariff: Tariff | None
    ) -> Reservation:
        """Reserve the most that a call can cost, or raise OverBudget or HeldBack.

        The reservation commits in its own transaction, so that no crash can undo it.
        """
        for_input, per_output = (
            at_worst(tariff, input_tokens, most_output) if tariff else (None, None)
        )
        key = uuid.uuid4()
        statement = Statement(
            """
            select * from {schema}.reserve_call(
                %(accounts)s, %(id)s, %(job)s, %(input)s, %(least)s, %(most)s,
                %(for_input)s, %(per_output)s
            )
            """,
            {
                "accounts": self._stored,
                "id": key,
                "job": self._job_id,
                "input": input_tokens,
                "least": least_output,
                "most": most_output,
                "for_input": for_input,
                "per_output": per_output,
            },
            lambda rows: rows[0],
        )
        output, short_of, remaining, wait = await self._database.run(statement)

        def dollars(output: int) -> Decimal | None:
            return (
                None if for_input is None or per_output is None else for_input + per_output * output
            )

        if wait:
            raise HeldBack("other calls have reserved the rest of the budget", _PAUSE)
        if output is not None:
            return Reservation(key, Usage(input_tokens, output), dollars(output), tariff)
        size = f"up to {input_tokens:,} tokens in and {least_output:,} out"
        if least_output == most_output:
            size += " (its max_tokens)"
        match short_of:
            case "tokens":
                raise OverBudget(f"{max(remaining, 0):,} tokens are left, for a call of {size}")
            case "dollars":
                raise OverBudget(
                    f"${max(remaining, 0):.6f} is left, and a call of {size} "
                    f"may cost ${dollars(least_output):.6f}"
                )
            case "turns":
                raise OverBudget("the budget's turns are used up")
        raise OverBudget("a run whose budget this one shares has been deleted")

    async def settle(self, reservation: Reservation, usage: Usage) -> Decimal | None:
        """Charge the reported usage, or else the whole reservation. Returns the dollars charged."""
        if usage.reported and usage.total_tokens:
            tokens = usage.total_tokens
            dollars = reservation.tariff(usage) if reservation.tariff else None
        else:
            tokens, dollars = reservation.bound.total_tokens, reservation.dollars
        await self._close(reservation, tokens, dollars, turns=1)
        return dollars

    async def refund(self, reservation: Reservation) -> None:
        await self._close(reservation, 0, Decimal(0), turns=0)

    async def _close(
        self, reservation: Reservation, tokens: int, dollars: Decimal | None, turns: int
    ) -> None:
        top = self._accounts[0].run
        await self._database.run(
            Statement(
                "select {schema}.settle_call(%(top)s, %(id)s, %(tokens)s, %(dollars)s, %(turns)s)",
                {
                    "top": top,
                    "id": reservation.id,
                    "tokens": tokens,
                    "dollars": dollars,
                    "turns": turns,
                },
                nothing,
            )
        )
