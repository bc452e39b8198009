"""One model call's share of its model's rates.

A provider counts a request when it arrives, which is some time after its share was taken. So each
rate's period is lengthened by a margin. A request must be sent within the first half of that
margin, or take its share again. That leaves the second half for the request to arrive.
"""

import time

from stepwell.agents.budgets.held_back import HeldBack
from stepwell.agents.budgets.rate_limited import RateLimited
from stepwell.agents.models import Usage
from stepwell.queue.limits.rates import Cost, Rate
from stepwell.runtime.client.rates import Grant, Rates

_LEAST_TIME_TO_SEND = 0.5
_RETRIES_PER_PERIOD = 12
_COUNT_THE_LIMIT = ("openai", "azure.ai.openai")


class Permit:
    def __init__(self, rates: Rates, model: RateLimited, tokens: int) -> None:
        self._rates = rates
        self._model = model
        self._token_rate = f"{model.name} tokens"
        wanted = (
            (f"{model.name} requests", model.requests, 1),
            (self._token_rate, model.tokens, tokens),
        )
        self._costs = [Cost(name, _stretched(rate), n) for name, rate, n in wanted if rate]
        margin = min(_margin(rate) for _, rate, _ in wanted if rate)
        self._time_to_send = max(margin / 2, _LEAST_TIME_TO_SEND)
        self._grant: Grant | None = None
        self._send_by = 0.0
        self._is_used = False

    async def take(self) -> None:
        """Take the call's share of the rates, or raise HeldBack."""
        self._grant, self._is_used = None, False
        self._send_by = time.monotonic() + self._time_to_send
        grant = await self._rates.take(*self._costs)
        if grant.wait:
            raise HeldBack(f"the rates of {self._model.name} are used up", self._pause(grant.wait))
        self._grant = grant

    async def renew_if_late(self) -> None:
        if time.monotonic() > self._send_by:
            await self.give_back()
            await self.take()
        if time.monotonic() > self._send_by:
            await self.give_back()
            raise HeldBack("this node is too slow to send a request in time", self._time_to_send)

    async def use(self) -> None:
        """Called before each request. The provider counts a resend, so that takes a new share."""
        if self._is_used:
            await self.take()
        await self.renew_if_late()
        self._is_used = True

    async def give_back(self) -> None:
        grant, self._grant = self._grant, None
        if grant and not self._is_used:
            for cost in self._costs:
                await grant.correct(cost.name, 0)

    async def settle(self, usage: Usage, output_limit: int | None) -> None:
        """Correct the token rate to the call's usage. OpenAI counts at least the output limit."""
        if self._grant and self._model.tokens and usage.reported and usage.total_tokens:
            floor = output_limit if self._model.identity.provider in _COUNT_THE_LIMIT else None
            await self._grant.correct(self._token_rate, max(usage.total_tokens, floor or 0))

    def _pause(self, wait: float) -> float:
        """Shorten a wait, since calls in flight may return tokens before the period ends."""
        tokens = self._model.tokens
        return min(wait, tokens.per / _RETRIES_PER_PERIOD) if tokens else wait


def _stretched(rate: Rate) -> Rate:
    return Rate(rate.amount, rate.per + _margin(rate))


def _margin(rate: Rate) -> float:
    return min(rate.per, 1 + rate.per / 60)
