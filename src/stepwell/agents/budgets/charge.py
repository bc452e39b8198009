"""What one model call takes from its rates and its budget, and what it is charged in the end."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from decimal import Decimal
from typing import Any

import psycopg

from stepwell.agents.budgets.accounts import Accounts, Reservation
from stepwell.agents.budgets.held_back import HeldBack
from stepwell.agents.budgets.output_limit import USUAL_OUTPUT, OutputLimit, names_too_high_a_limit
from stepwell.agents.budgets.permit import Permit
from stepwell.agents.budgets.prices import Tariff, at_worst
from stepwell.agents.context_window.prompt_size import most_tokens
from stepwell.agents.errors import OverBudget, WaitForCap
from stepwell.agents.ledger.entries import Charged
from stepwell.agents.models import Identity, ModelError, Reply, Usage
from stepwell.agents.models.reply import UNREPORTED
from stepwell.errors import DatabaseUnavailable
from stepwell.telemetry import names
from stepwell.telemetry.loggers import get_logger

logger = get_logger(__name__)

_MOST_TOKENS_PER_SECOND = 4096


_NOTHING = Usage()


@dataclass
class Totals:
    """What some calls have used and cost. It is added to the totals of the calls around them."""

    outer: "Totals | None" = None
    usage: Usage = _NOTHING
    dollars: Decimal | None = None
    tariff: Tariff | None = None
    """That of the last call."""
    calls: list[Usage] = field(default_factory=list)
    unreserved: list[Charged] = field(default_factory=list)
    """The requests that the ledger does not have yet. Only the outermost totals keep them."""

    def add(self, usage: Usage, dollars: Decimal | None, tariff: Tariff | None) -> None:
        self.usage += usage
        self.calls.append(usage)
        self.tariff = tariff or self.tariff
        if dollars is not None:
            self.dollars = dollars + (self.dollars or 0)
        if self.outer:
            self.outer.add(usage, dollars, tariff)

    def add_unreserved(self, charged: Charged) -> None:
        if self.outer:
            self.outer.add_unreserved(charged)
        else:
            self.unreserved.append(charged)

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
        accounts: Accounts | None,
        permit: Permit | None,
        limit: OutputLimit,
        totals: Totals,
        most_input: Callable[[], int],
    ) -> None:
        self.permit = permit
        self._model = model
        self._accounts = accounts
        self._limit = limit
        self._totals = totals
        self._most_input = most_input
        self._reservation: Reservation | None = None
        self._paid: Usage | None = None
        """The usage of the earlier requests for a reply that was paused."""
        self._has_failed = False

    async def take(self, input_tokens: int, tariff: Tariff | None) -> None:
        """Make room for one request, and set its output limit. Raises what a reservation does."""
        self._has_failed = False
        # Rates come before the budget: calls wait for rates far more often, and then have no
        # reservation to refund.
        if self.permit:
            await self.permit.take(input_tokens, self._limit.declared)
        try:
            if self._accounts:
                await self._reserve(self._accounts, input_tokens, tariff)
        except (HeldBack, OverBudget, WaitForCap, asyncio.CancelledError) as error:
            await self.give_back()
            if isinstance(error, OverBudget) and self._limit.cut:
                raise type(error)(self._limit.cut) from None
            raise

    async def _reserve(self, accounts: Accounts, input_tokens: int, tariff: Tariff | None) -> None:
        wanted = self._limit.wanted if accounts.bounds_output else self._limit.assumed
        if accounts.is_of_sub_agent and self._limit.declared:
            # A reply that is likely to be cut would only use up what the parent needs to answer.
            wanted = wanted._replace(least=max(wanted.least, min(wanted.most, USUAL_OUTPUT)))
        prices = tariff and at_worst(tariff, self._model, input_tokens)
        self._reservation = await accounts.reserve(self._model.name, input_tokens, wanted, prices)
        if accounts.bounds_output:
            self._limit.keep_within(self._reservation.output_tokens)

    async def give_back(self) -> None:
        """Return all that was taken, since no request was sent for it."""
        await self._close(None, turns=0)
        if self.permit:
            with _best_effort():
                await self.permit.give_back()

    async def settle(self, reply: Reply, tariff: Tariff | None) -> None:
        usage = self._unpaid(reply.usage)
        if usage.reported:
            await self._pay(usage, tariff, turns=1, model=reply.model)
        else:
            written = None if reply.truncated else _most_written(reply)
            dollars = await self._pay_the_bound(written, tariff, model=reply.model)
            self._totals.add(usage, dollars, tariff)

    async def settle_part(self, usage: Usage, tariff: Tariff | None) -> None:
        """Pay for a request whose reply was paused. The whole reply counts as one turn."""
        self._paid = usage + (self._paid or Usage())
        if usage.reported:
            await self._pay(usage, tariff, turns=0)
        else:
            self._totals.add(usage, await self._pay_the_bound(None, tariff, turns=0), tariff)

    async def settle_failure(
        self, error: BaseException, seconds: float, tariff: Tariff | None
    ) -> None:
        """Settle even if the whole bound is charged, or other calls would wait for it."""
        self._has_failed = True
        if (usage := self._unpaid(usage_of(error))).reported:
            await self._pay(usage, tariff, turns=1)
        elif isinstance(error, ModelError) and not error.sent:
            await self.give_back()
        elif self._was_free(error):
            await self._close(None, turns=0)
        else:
            # A model that has stopped can have written only so much in that time.
            most = _MOST_TOKENS_PER_SECOND * (1 + int(seconds))
            written = most if self._has_stopped(error) else None
            self._totals.add_lost(await self._pay_the_bound(written, tariff))

    async def add_the_rest(self, reply: Reply, tariff: Tariff | None) -> None:
        """Charge what a user's class has used beyond the built-in models that it called."""
        usage, inner = reply.usage, self._totals
        if not inner.calls or (usage.reported and not any(_fits(c, usage) for c in inner.calls)):
            # The usage includes none of those calls, so the class has made one of its own.
            rest, turns = usage, 1
        elif inner.usage.reported and (rest := _less(usage, inner.usage)).total_tokens:
            turns = 0
        else:
            return
        counted = rest if rest.reported else Usage(self._most_input(), _most_written(reply))
        dollars = self._price(counted, tariff)
        self._totals.add(rest, dollars, tariff)
        charged = Charged(reply.model or self._model.name, counted, dollars, not rest.reported)
        self._totals.add_unreserved(charged)
        if self._accounts:
            with _best_effort():
                await self._accounts.add(charged, turns)

    def _price(self, usage: Usage, tariff: Tariff | None) -> Decimal | None:
        if tariff and self._accounts and self._accounts.needs_prices:
            return tariff(usage)
        return price_of(self._model, usage, tariff)

    def _unpaid(self, usage: Usage) -> Usage:
        paid, self._paid = self._paid, None
        return usage if paid is None else _less(usage, paid)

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

    async def _pay(
        self, usage: Usage, tariff: Tariff | None, turns: int, model: str | None = None
    ) -> None:
        dollars = self._price(usage, tariff)
        self._totals.add(usage, dollars, tariff)
        await self._close(Charged(model or self._model.name, usage, dollars), turns)
        if self.permit:
            with _best_effort():
                await self.permit.settle(usage, self._limit.declared)

    async def _pay_the_bound(
        self,
        most_output: int | None,
        tariff: Tariff | None,
        turns: int = 1,
        model: str | None = None,
    ) -> Decimal | None:
        if reserved := self._reservation:
            most_in, most_out = reserved.input_tokens, reserved.output_tokens
            prices = reserved.prices
        elif self._accounts:
            return None  # The request was refused its reservation.
        else:
            most_in, most_out = self._most_input(), self._limit.assumed.most
            prices = tariff and at_worst(tariff, self._model, most_in)
        output = min(filter(None, (most_out, self._limit.lowered, most_output)))
        dollars = prices.of(output) if prices else None
        bound = Charged(model or self._model.name, Usage(most_in, output), dollars, is_bound=True)
        await self._close(bound, turns)
        return dollars

    async def _close(self, charged: Charged | None, turns: int) -> None:
        reservation, self._reservation = self._reservation, None
        if reservation and self._accounts:
            with _best_effort():
                await self._accounts.settle(reservation, charged, turns, failed=self._has_failed)
        elif charged:
            self._totals.add_unreserved(charged)


def price_of(model: Identity, usage: Usage, tariff: Tariff | None) -> Decimal | None:
    """For a call with no limit in dollars to keep, which counts that make no sense do not fail."""
    try:
        return tariff(usage) if tariff else None
    except (TypeError, ValueError) as error:
        logger.warning("a call of %s has no price: %s", model.name, error)
        return None


def usage_of(error: BaseException) -> Usage:
    """What a call that failed is known to have used."""
    return error._usage if isinstance(error, ModelError) else UNREPORTED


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
        logger.warning("a model call stays counted at its upper bound for now: %s", error)
