"""One model call's share of its model's rates.

A provider counts a request when it arrives, which is some time after its share was taken. So each
rate's period is lengthened by a margin. A request must be sent within the first half of that
margin, or take its share again. That leaves the second half for the request to arrive.
"""

import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from stepwell.agents.budgets.held_back import HeldBack
from stepwell.agents.budgets.output_limit import USUAL_OUTPUT
from stepwell.agents.budgets.process_rates import ProcessGrant, ProcessRates
from stepwell.agents.models import Identity, Usage
from stepwell.queue.limits.rates import Cost, Rate
from stepwell.runtime.client.rates import Grant, Rates

_LEAST_TIME_TO_SEND = 0.5
_RETRIES_PER_PERIOD = 12
_COUNT_THE_LIMIT = ("openai", "azure.ai.openai")

_long_replies: dict[str, int] = {}
"""For each model's name, the output of its longer replies of late."""


class ModelRate(NamedTuple):
    name: str
    unit: Literal["requests", "tokens"]
    rate: Rate

    @property
    def counter(self) -> str:
        """The name that the rate is counted under. One counter cannot serve two periods."""
        if self.rate.per == 60:
            return f"{self.name} {self.unit}"
        return f"{self.name} {self.unit[:3]}/{self.rate.per:g}"


class Permit:
    def __init__(
        self, store: Rates | ProcessRates, rates: Sequence[ModelRate], model: Identity
    ) -> None:
        self._store = store
        self._model = model
        # Of the rates that share a counter, the lowest applies.
        descending = sorted(rates, key=lambda each: -each.rate.amount)
        self._rates = list({each.counter: each for each in descending}.values())
        self._of_tokens = [each for each in self._rates if each.unit == "tokens"]
        self._counts_limit = bool(self._of_tokens) and model.provider in _COUNT_THE_LIMIT
        margin = min(_margin(each.rate) for each in rates)
        self._time_to_send = max(margin / 2, _LEAST_TIME_TO_SEND)
        self._grant: Grant | ProcessGrant | None = None
        self._input = self._output = 0
        self._send_by = 0.0
        self._is_used = False

    async def take(self, input_tokens: int, output_limit: int | None) -> None:
        """Take the share of one request, or raise HeldBack."""
        self._input, self._output = input_tokens, output_limit or self._likely_output
        await self._take()

    async def renew_if_late(self) -> None:
        if time.monotonic() > self._send_by:
            await self.give_back()
            await self._take()
        if time.monotonic() > self._send_by:
            await self.give_back()
            raise HeldBack("this node is too slow to send a request in time", self._time_to_send)

    async def use(self) -> None:
        """Called before each request. The provider counts a resend, so that takes a new share."""
        if self._is_used:
            await self._take()
        await self.renew_if_late()
        self._is_used = True

    async def give_back(self) -> None:
        grant, self._grant = self._grant, None
        if grant and not self._is_used:
            for each in self._rates:
                await grant.correct(each.counter, 0)

    async def settle(self, usage: Usage, output_limit: int | None) -> None:
        """Correct the token rates to the call's usage. OpenAI counts at least the output limit."""
        grant, self._grant = self._grant, None
        if grant and self._of_tokens and usage.reported:
            fading = self._likely_output * 9 // 10
            _long_replies[self._model.name] = max(usage.total_tokens - usage.input_tokens, fading)
            floor = output_limit if self._counts_limit else None
            for each in self._of_tokens:
                await grant.correct(each.counter, max(usage.total_tokens, floor or 0))

    @property
    def _likely_output(self) -> int:
        return max(_long_replies.get(self._model.name, 0), USUAL_OUTPUT)

    async def _take(self) -> None:
        self._grant, self._is_used = None, False
        self._send_by = time.monotonic() + self._time_to_send
        weights = {"requests": 1, "tokens": self._input + self._output}
        grant = await self._store.take(
            *(Cost(each.counter, _stretched(each.rate), weights[each.unit]) for each in self._rates)
        )
        if grant.wait:
            names = " and ".join(sorted({each.name for each in self._rates}))
            raise HeldBack(f"the rates of {names} are used up", self._pause(grant.wait))
        self._grant = grant

    def _pause(self, wait: float) -> float:
        """Shorten a wait, since calls in flight may return tokens before the period ends."""
        return min([wait, *(each.rate.per / _RETRIES_PER_PERIOD for each in self._of_tokens)])


def _stretched(rate: Rate) -> Rate:
    return Rate(rate.amount, rate.per + _margin(rate))


def _margin(rate: Rate) -> float:
    return min(rate.per, 1 + rate.per / 60)
