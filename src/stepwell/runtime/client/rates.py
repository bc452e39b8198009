"""`app.rates`: named rates that any code can spend from, across all nodes."""

from collections.abc import Sequence
from dataclasses import replace

from stepwell.errors import InvalidInput
from stepwell.queue import checks
from stepwell.queue.limits import rates
from stepwell.queue.limits.rates import Cost
from stepwell.runtime.client.blocking import blocking
from stepwell.runtime.connections.database import Database

_MOST_COSTS = 32


class Grant:
    """The result of `app.rates.take`. Check `wait` to see whether the costs were taken."""

    def __init__(self, database: Database, costs: Sequence[Cost], at: int, wait: float) -> None:
        self.wait = wait
        """0 if the costs were taken. Otherwise none was, and this is the seconds until they fit."""
        self._database = database
        self._costs = {cost.name: cost for cost in costs}
        self._at = at

    async def correct(self, name: str, weight: int) -> None:
        """Replace what was taken from one rate with the real cost, lower or higher."""
        if self.wait:
            raise InvalidInput("nothing was taken, so there is nothing to correct")
        taken = self._costs[checks.one_of("rate", name, self._costs)]
        # Record the weight first: if the reply is lost, a second call must not refund the
        # difference twice.
        self._costs[name] = replace(taken, weight=weight)
        if weight != taken.weight:
            await self._database.run(rates.correct(taken, self._at, weight - taken.weight))

    correct_sync = blocking(correct)

    def __repr__(self) -> str:
        return f"<Grant {', '.join(self._costs)} wait={self.wait:g}>"


class Rates:
    """`app.rates`: named rate limits that any code can spend from, shared by all nodes."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def take(self, *costs: Cost) -> Grant:
        """Take every cost from its rate and commit, or take none and say how long to wait."""
        if not (0 < len(costs) <= _MOST_COSTS and all(isinstance(cost, Cost) for cost in costs)):
            raise InvalidInput(f"take needs 1 to {_MOST_COSTS} arguments, each a Cost")
        return Grant(self._database, costs, *await self._database.run(rates.take(costs)))

    take_sync = blocking(take)
