"""What one model call takes from its rates and its budget, and what it is charged in the end."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from decimal import Decimal
from typing import Any

import psycopg

from stepwell.agents.budgets.held_back import HeldBack
from stepwell.agents.budgets.ledger import Ledger, Reservation
from stepwell.agents.budgets.output_limit import USUAL_OUTPUT, OutputLimit, names_too_high_a_limit
from stepwell.agents.budgets.permit import Permit
from stepwell.agents.budgets.prices import Tariff, at_worst
from stepwell.agents.context_window.prompt_size import most_tokens
from stepwell.agents.errors import OverBudget
from stepwell.agents.models import Identity, ModelError, Reply, Usage
from stepwell.agents.models.no_answer import NoAnswer
from stepwell.agents.models.reply import UNREPORTED
from stepwell.errors import DatabaseUnavailable
from stepwell.telemetry import names
from stepwell.telemetry.loggers import get_logger

logger = get_logger(__name__)

_MOST_TOKENS_PER_SECOND = 4096


@dataclass
class Totals:
    """What some calls have used and cost. It is added to the totals of the calls around them."""

    outer: "Totals | None" = None
    usage: Usage = field(default_factory=Usage)
    dollars: Decimal | None = None
    tariff: Tariff | None = None
    """That of the last call."""
    calls: list[Usage] = field(default_factory=list)

    def add(self, usage: Usage, dollars: Decimal | None, tariff: Tariff | None) -> None:
        self.usage += usage
        self.calls.append(usage)
        self.tariff = tariff or self.tariff
        if dollars is not None:
            self.dollars = dollars + (self.dollars or 0)
        if self.outer:
            self.outer.add(usage, dollars, tariff)

    def add_lost(self, dollars: Decimal | None) -> None:
        """Add what a call was charged that failed and reported no usage."""
        if dollars is not None:
            self.dollars = dollars + (self.dollars or 0)
            if self.outer:
                self.outer.add_lost(dollars)


class Charge:
    def __init__(
        self,
        model: Identity,
        ledger: Ledger | None,
        permit: Permit | None,
        limit: OutputLimit,
        totals: Totals,
    ) -> None:
        self.permit = permit
        self._model = model
        self._ledger = ledger
        self._limit = limit
        self._totals = totals
        self._reservation: Reservation | None = None
        self._paid = Usage()
        """The usage of the earlier requests for a reply that was paused."""

    async def take(self, input_tokens: int, tariff: Tariff | None) -> None:
        """Make room for one request, and set its output limit. Raises HeldBack or OverBudget."""
        # Rates come before the budget: calls wait for rates far more often, and then have no
        # reservation to refund.
        if self.permit:
            await self.permit.take(input_tokens, self._limit.declared)
        try:
            if self._ledger:
                await self._reserve(self._ledger, input_tokens, tariff)
        except (HeldBack, OverBudget, asyncio.CancelledError) as error:
            await self.give_back()
            if isinstance(error, OverBudget) and self._limit.cut:
                raise OverBudget(self._limit.cut) from None
            raise

    async def _reserve(self, ledger: Ledger, input_tokens: int, tariff: Tariff | None) -> None:
        wanted = self._limit.wanted if ledger.bounds_output else self._limit.assumed
        if ledger.is_of_sub_agent and self._limit.declared:
            # A reply that is likely to be cut would only use up what the parent needs to answer.
            wanted = wanted._replace(least=max(wanted.least, min(wanted.most, USUAL_OUTPUT)))
        prices = tariff and at_worst(tariff, self._model, input_tokens)
        self._reservation = await ledger.reserve(input_tokens, wanted, prices)
        if ledger.bounds_output:
            self._limit.keep_within(self._reservation.output_tokens)

    async def give_back(self) -> None:
        """Return all that was taken, since no request was sent for it."""
        await self._close(0, Decimal(0), turns=0)
        if self.permit:
            with _best_effort():
                await self.permit.give_back()

    async def settle(self, reply: Reply, tariff: Tariff | None) -> None:
        usage, self._paid = _less(reply.usage, self._paid), Usage()
        if usage.reported:
            await self._pay(usage, tariff, turns=1)
        else:
            written = None if reply.truncated else _most_written(reply)
            self._totals.add(usage, await self._pay_the_bound(written), tariff)

    async def settle_part(self, usage: Usage, tariff: Tariff | None) -> None:
        """Pay for a request whose reply was paused. The whole reply counts as one turn."""
        self._paid += usage
        if usage.reported:
            await self._pay(usage, tariff, turns=0)
        else:
            self._totals.add(usage, await self._pay_the_bound(None, turns=0), tariff)

    async def settle_failure(
        self, error: BaseException, seconds: float, tariff: Tariff | None
    ) -> None:
        """Settle even if the whole bound is charged, or other calls would wait for it."""
        paid, self._paid = self._paid, Usage()
        if (usage := usage_of(error)).reported:
            await self._pay(_less(usage, paid), tariff, turns=1)
        elif isinstance(error, ModelError) and not error.sent:
            await self.give_back()
        elif self._was_free(error):
            await self._close(0, Decimal(0), turns=0)
        else:
            # A model that has stopped can have written only so much in that time.
            most = _MOST_TOKENS_PER_SECOND * (1 + int(seconds))
            written = most if self._has_stopped(error) else None
            self._totals.add_lost(await self._pay_the_bound(written))

    async def add_the_rest(self, reply: Reply, input_tokens: int, tariff: Tariff | None) -> None:
        """Charge what a user's class has used beyond the built-in models that it called."""
        usage, inner = reply.usage, self._totals
        if not inner.calls or (usage.reported and not any(_fits(c, usage) for c in inner.calls)):
            # The usage includes none of those calls, so the class has made one of its own.
            rest, turns = usage, 1
        elif inner.usage.reported and (rest := _less(usage, inner.usage)).total_tokens:
            turns = 0
        else:
            return
        charged = rest if rest.reported else Usage(input_tokens, _most_written(reply))
        dollars = tariff(charged) if tariff else None
        self._totals.add(rest, dollars, tariff)
        if self._ledger:
            with _best_effort():
                await self._ledger.add(charged.total_tokens, dollars, turns)

    def _was_free(self, error: BaseException) -> bool:
        """Whether the call cannot have been billed. A 500 or a timeout may come after the work."""
        limit = self._limit.lowered
        if limit and isinstance(error, Exception) and names_too_high_a_limit(error, limit):
            return True
        if not isinstance(error, ModelError) or error.code == "tool_use_failed":
            return False
        status = error.status or 0
        return status in (503, 529) or (400 <= status < 500 and status != 408)

    def _has_stopped(self, error: BaseException) -> bool:
        """Whether the provider has stopped work. Without a stream it may not see the caller go."""
        has_failed = isinstance(error, ModelError) and error.status in (500, 502)
        return has_failed or bool(self._model.settings.get(names.REQUEST_STREAM))

    async def _pay(self, usage: Usage, tariff: Tariff | None, turns: int) -> None:
        dollars = tariff(usage) if tariff else None
        self._totals.add(usage, dollars, tariff)
        await self._close(usage.total_tokens, dollars, turns)
        if self.permit:
            with _best_effort():
                await self.permit.settle(usage, self._limit.declared)

    async def _pay_the_bound(self, most_output: int | None, turns: int = 1) -> Decimal | None:
        if (bound := self._reservation) is None:
            return None
        limits = (bound.output_tokens, self._limit.lowered, most_output)
        bound = replace(bound, output_tokens=min(filter(None, limits)))
        await self._close(bound.input_tokens + bound.output_tokens, bound.dollars, turns)
        return bound.dollars

    async def _close(self, tokens: int, dollars: Decimal | None, turns: int) -> None:
        reservation, self._reservation = self._reservation, None
        if reservation and self._ledger:
            with _best_effort():
                await self._ledger.settle(reservation, tokens, dollars, turns)


def usage_of(error: BaseException) -> Usage:
    """What a call that failed is known to have used."""
    return error.usage if isinstance(error, NoAnswer) else UNREPORTED


def _most_written(reply: Reply) -> int:
    """The reply shows how much was written, except for any hidden reasoning."""
    return USUAL_OUTPUT + most_tokens(reply.message)


def _fits(part: Usage, usage: Usage) -> bool:
    return part.input_tokens <= usage.input_tokens and part.output_tokens <= usage.output_tokens


def _less(usage: Usage, part: Usage) -> Usage:
    counted = (each.name for each in fields(Usage) if each.type is int)
    counts: dict[str, Any] = {n: max(getattr(usage, n) - getattr(part, n), 0) for n in counted}
    return replace(usage, **counts)


@contextmanager
def _best_effort() -> Iterator[None]:
    """Log a failed correction and go on: counting too much is better than losing the reply."""
    try:
        yield
    except (psycopg.Error, DatabaseUnavailable) as error:
        logger.warning("a model call stays counted at its upper bound: %s", error)
