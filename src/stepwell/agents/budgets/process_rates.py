"""Rates that are counted in this process, for model calls that no job makes."""

import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass

from stepwell.queue.limits.rates import Cost


@dataclass(slots=True)
class _Share:
    expires_at: float
    weight: int


@dataclass(frozen=True)
class ProcessGrant:
    wait: float
    shares: dict[str, _Share]

    async def correct(self, name: str, weight: int) -> None:
        self.shares[name].weight = weight


class ProcessRates:
    """Follows the rules of `app.rates`, in memory. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taken: defaultdict[str, deque[_Share]] = defaultdict(deque)

    async def take(self, *costs: Cost) -> ProcessGrant:
        with self._lock:
            now = time.monotonic()
            if wait := max(self._room_at(cost, now) for cost in costs) - now:
                return ProcessGrant(wait, {})
            shares = {cost.name: _Share(now + cost.rate.per, cost.weight) for cost in costs}
            for name, share in shares.items():
                self._taken[name].append(share)
            return ProcessGrant(0, shares)

    def _room_at(self, cost: Cost, now: float) -> float:
        """A weight above the whole rate has room once nothing else is taken."""
        taken = self._taken[cost.name]
        while taken and taken[0].expires_at <= now:
            taken.popleft()
        spent, moment = sum(share.weight for share in taken), now
        for share in taken:
            if not spent or spent + cost.weight <= cost.rate.amount:
                break
            spent, moment = spent - share.weight, share.expires_at
        return moment


process_rates = ProcessRates()
