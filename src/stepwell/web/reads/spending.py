"""The ledger's sums for the Usage page, which all viewers share and which are seldom repeated."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Any

from stepwell.agents import Cap, Caps
from stepwell.agents.ledger.breakdown import Breakdown, Selection, add_calls
from stepwell.agents.ledger.shown_caps import CapEffect, CapTerms, effects_on
from stepwell.queue.db.statement import Statement, drive
from stepwell.runtime.connections.database import Database
from stepwell.web.reads.recent import Recent

_KEPT_PAGES = 16
_SETTLED = timedelta(hours=1)
"""An entry of this age is hardly ever corrected."""
_REUSE = 200
"""For how long the sum of the settled entries is used, as a multiple of the time that it took."""
_LONGEST_REUSE = 3600
_PATIENCE = 3 / 8
"""A sum that takes longer is seldom ready soon, and the page has much else to draw."""


class Spending:
    def __init__(self, database: Database, caps: Caps) -> None:
        self._database = database
        self._caps = caps
        self._one_at_a_time = asyncio.Lock()  # So that sums take at most one of the server's cores.
        self.usage = lru_cache(_KEPT_PAGES)(self._usage)
        self.effects = lru_cache(_KEPT_PAGES)(self._effects)
        self._spent_of = lru_cache(_KEPT_PAGES)(self._spent)

    def spent(self, terms: Mapping[str, CapTerms]) -> Recent[dict[str, Cap]]:
        """What has been spent of a page of caps. Any change to one of them begins a new reading."""
        return self._spent_of(tuple(terms.items()))

    async def estimated_calls(
        self, terms: Mapping[str, CapTerms], partition: str | None, today: date
    ) -> dict[str, int]:
        """How many calls each cap counts at their bounds. A tally does not know, but a sum does."""
        firsts = {"day": today, "month": today.replace(day=1)}
        periods = list({cap.per for cap in terms.values()})
        chosen = (Selection(partition, None, None, firsts[per], today) for per in periods)
        found = await asyncio.gather(*(self.usage(each).get() for each in chosen))
        return {
            tenant: amounts.bound_calls
            for per, sums in zip(periods, found, strict=True)
            for tenant, cap in terms.items()
            if sums and cap.per == per and (amounts := sums.by["partition"].get(tenant))
        }

    def _effects(self, tenants: tuple[str, ...]) -> Recent[dict[str, CapEffect]]:
        return Recent(lambda: self._run(effects_on(list(tenants))), patience=_PATIENCE)

    def _usage(self, chosen: Selection) -> Recent[Breakdown]:
        return Recent(_Sum(self._run, chosen).read, patience=_PATIENCE)

    def _spent(self, terms: tuple[tuple[str, CapTerms], ...]) -> Recent[dict[str, Cap]]:
        async def read() -> dict[str, Cap]:
            # A cap that no call has met in its period has no tally, and is summed from the ledger.
            async with self._one_at_a_time:
                found = [await self._caps.get(tenant) for tenant, _ in terms]
            return {cap.partition: cap for cap in found if cap}

        return Recent(read, patience=_PATIENCE)

    async def _run(self, statement: Statement[Any]) -> Any:
        async with self._one_at_a_time:
            return await self._database.run(statement)


class _Sum:
    """Sums a selection again and again, but mostly reads only its newest entries."""

    def __init__(self, run: Callable[[Statement[Any]], Awaitable[Any]], chosen: Selection) -> None:
        self._run = run
        self._chosen = chosen
        self._since = self._split = _start_of(chosen.first)
        self._until = _start_of(chosen.last) + timedelta(days=1)
        self._settled = Breakdown()
        self._due = 0.0

    async def read(self) -> Breakdown:
        if (began := time.monotonic()) >= self._due:
            split = min(max(datetime.now(UTC) - _SETTLED, self._since), self._until)
            self._settled, self._split = await self._add(Breakdown(), self._since, split), split
            self._due = began + min(_REUSE * (time.monotonic() - began), _LONGEST_REUSE)
        return await self._add(self._settled.copy(), self._split, self._until)

    async def _add(self, into: Breakdown, since: datetime, until: datetime) -> Breakdown:
        return await drive(add_calls(into, self._chosen, since, until), self._run)


def _start_of(day: date) -> datetime:
    return datetime(day.year, day.month, day.day, tzinfo=UTC)
