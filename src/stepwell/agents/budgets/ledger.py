"""Charges a model call to a run's accounts: first its upper bound, and then its actual usage."""

import asyncio
import json
import uuid
from dataclasses import dataclass, replace
from decimal import Decimal

from stepwell.agents.budgets.budget import read_accounts
from stepwell.agents.budgets.held_back import HeldBack
from stepwell.agents.budgets.output_limit import Wanted
from stepwell.agents.budgets.prices import WorstPrices
from stepwell.agents.errors import OverBudget
from stepwell.queue.db.statement import Statement, nothing
from stepwell.runtime.connections.database import Database

# A settlement sends no notification, so a call that waits for one polls at this interval.
_PAUSE = 0.5


@dataclass(frozen=True)
class Reservation:
    id: uuid.UUID
    input_tokens: int
    output_tokens: int
    prices: WorstPrices | None

    @property
    def dollars(self) -> Decimal | None:
        prices = self.prices
        return None if prices is None else prices.input + prices.per_output * self.output_tokens


class Ledger:
    """Serves all the calls of one attempt at a step."""

    def __init__(self, database: Database, accounts: str, job_id: int) -> None:
        self._database = database
        self._stored = accounts
        self._accounts = read_accounts(accounts)
        self._job_id = job_id
        self._abreast: set[uuid.UUID] = set()
        """The calls that have a reservation, or are asking for one."""
        self.is_of_sub_agent = len(self._accounts) > 1
        self.needs_prices = any(each.max_dollars is not None for each in self._accounts)
        self.bounds_output = self.needs_prices or any(
            each.max_tokens is not None for each in self._accounts
        )
        self.bounds_calls = self.bounds_output or any(
            each.max_turns is not None for each in self._accounts
        )

    async def reserve(
        self, input_tokens: int, output: Wanted, prices: WorstPrices | None
    ) -> Reservation:
        """Reserve the most that a call can cost, or raise OverBudget or HeldBack.

        The reservation commits in its own transaction, so that no crash can undo it.
        """
        least = Reservation(uuid.uuid4(), input_tokens, output.least, prices)
        self._abreast.add(least.id)
        try:
            await asyncio.sleep(0)  # So that calls which began together count one another.
            return await self._reserve(self._stored, least, output)
        except BaseException:
            self._abreast.discard(least.id)
            raise

    async def settle(
        self, reservation: Reservation, tokens: int, dollars: Decimal | None, turns: int
    ) -> None:
        """Replace a reservation with what its call is charged."""
        self._abreast.discard(reservation.id)
        await self._database.run(
            Statement(
                "select {schema}.settle_call(%(top)s, %(id)s, %(tokens)s, %(dollars)s, %(turns)s)",
                {
                    "top": self._accounts[0].run,
                    "id": reservation.id,
                    "tokens": tokens,
                    "dollars": dollars,
                    "turns": turns,
                },
                nothing,
            )
        )

    async def add(self, tokens: int, dollars: Decimal | None, turns: int) -> None:
        """Charge what has been spent without a reservation, whatever the limits are."""
        unlimited = json.dumps([{"run": each.run} for each in self._accounts])
        empty = Reservation(uuid.uuid4(), 0, 0, None)
        await self._reserve(unlimited, empty, Wanted(0, 0, 0, 0))
        await self.settle(empty, tokens, dollars, turns)

    async def _reserve(self, accounts: str, least: Reservation, output: Wanted) -> Reservation:
        for_input, per_output = least.prices or (None, None)
        statement = Statement(
            """
            select * from {schema}.reserve_call(
                %(accounts)s, %(id)s, %(job)s, %(input)s, %(least)s, %(most)s,
                %(for_input)s, %(per_output)s, %(usual)s, %(ample)s, %(abreast)s
            )
            """,
            {
                "accounts": accounts,
                "id": least.id,
                "job": self._job_id,
                "input": least.input_tokens,
                "for_input": for_input,
                "per_output": per_output,
                "abreast": len(self._abreast),
                **output._asdict(),
            },
            lambda rows: rows[0],
        )
        granted, short_of, remaining, wait = await self._database.run(statement)
        if wait:
            raise HeldBack("other calls have reserved the rest of the budget", _PAUSE, "budget")
        if granted is not None:
            return replace(least, output_tokens=granted)
        size = f"up to {least.input_tokens:,} tokens in and at least {output.least:,} out"
        match short_of:
            case "tokens":
                raise OverBudget(f"{max(remaining, 0):,} tokens are left, for a call of {size}")
            case "dollars":
                raise OverBudget(
                    f"${max(remaining, 0):.6f} is left, and a call of {size} "
                    f"may cost ${least.dollars:.6f}"
                )
            case "turns":
                raise OverBudget("the budget's turns are used up")
        raise OverBudget("a run whose budget this one shares has been deleted")
