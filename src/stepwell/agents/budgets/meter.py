"""Metering of a model call, which is sent only once its rates and its budget have room for it."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from typing import Any

import psycopg

from stepwell.agents.budgets.held_back import HeldBack
from stepwell.agents.budgets.ledger import Ledger, Reservation
from stepwell.agents.budgets.permit import Permit
from stepwell.agents.budgets.prices import Prices, Tariff, tariff_for
from stepwell.agents.budgets.rate_limited import RateLimited
from stepwell.agents.context_window.prompt_size import PromptSize
from stepwell.agents.errors import OverBudget
from stepwell.agents.models import (
    Fallback,
    Identity,
    Message,
    Model,
    ModelError,
    Reply,
    Request,
    Usage,
    identities,
    traced_complete,
)
from stepwell.agents.models.reply import UNREPORTED
from stepwell.agents.models.sending import before_sending
from stepwell.agents.models.tracing import SelfTraced
from stepwell.errors import DatabaseUnavailable
from stepwell.runtime.client.rates import Rates
from stepwell.telemetry.loggers import get_logger

logger = get_logger(__name__)

# The output limits for a model without `max_tokens`. No provider refuses a limit between the two.
DEFAULT_OUTPUT = 4096
LEAST_OUTPUT = 16


def has_rates(model: Model) -> bool:
    if isinstance(model, Fallback):
        return any(map(has_rates, model.models))
    return isinstance(model, RateLimited)


class Meter:
    def __init__(self, rates: Rates, ledger: Ledger | None, prices: Prices, size: PromptSize):
        self.marks: dict[str, Any] = {}
        """What to store with the reply: its cost, and the checksum of the measured prompt."""
        self.refusal: OverBudget | None = None
        """Set if the budget cut the reply short. The caller counts the usage, then raises it."""
        self._rates = rates
        self._ledger = ledger
        self._prices = prices
        self._size = size

    def around(self, model: Model) -> Model:
        """Wrap `model` to meter its calls. Each model of a Fallback is charged at its own price."""
        if isinstance(model, Fallback):
            return model.over(*map(self.around, model.models))
        return _Metered(self, model)

    async def call(self, model: Model, messages: Sequence[Message], request: Request) -> Reply:
        identity = identities(model)[0]
        limit = request.output_limit(identity.max_tokens)
        bound = Usage(self._size.at_most(identity), limit or DEFAULT_OUTPUT)
        tariff = await self._tariff(identity)
        permit = None
        if isinstance(model, RateLimited):
            # Rates come before the budget: calls wait for rates far more often, and then have no
            # reservation to refund.
            permit = Permit(self._rates, model, bound.total_tokens)
            await permit.take()
        reservation = await self._reserve(bound, limit, tariff, permit)
        if reservation and self._ledger and self._ledger.bounds_output:
            limit = reservation.bound.output_tokens
            request = replace(request, max_tokens=limit)
        if self._ledger and self._ledger.bounds_calls:
            request = replace(request, resend=False)
        is_lowered = limit is not None and limit < bound.output_tokens
        cut = f"the reply was cut at the {limit or 0:,} tokens that were left for it"

        try:
            reply = await _send(model, messages, request, permit)
        except (Exception, asyncio.CancelledError) as error:
            # Settle even if the whole reservation is charged, or other calls would wait for it.
            await self._settle(reservation, None if _was_free(error) else UNREPORTED)
            if is_lowered and isinstance(error, ModelError) and error.code == "truncated_tool_call":
                raise OverBudget(cut) from error
            raise
        if (dollars := await self._settle(reservation, reply.usage)) is not None:
            self.marks["dollars"] = f"{dollars:f}"
        if reply.usage.reported and reply.usage.input_tokens:
            self.marks.update(prompt=self._size.checksum, model=identity.name)
        if permit:
            with _best_effort():
                await permit.settle(reply.usage, limit)
        self.refusal = OverBudget(cut) if is_lowered and reply.truncated else None
        return reply

    async def _reserve(
        self, bound: Usage, limit: int | None, tariff: Tariff | None, permit: Permit | None
    ) -> Reservation | None:
        if self._ledger is None:
            return None
        try:
            return await self._ledger.reserve(
                bound.input_tokens, limit or LEAST_OUTPUT, bound.output_tokens, tariff
            )
        except (HeldBack, OverBudget):
            if permit:
                await permit.give_back()
            raise

    async def _tariff(self, identity: Identity) -> Tariff | None:
        if self._ledger is None:
            return None
        tariff = await tariff_for(identity, self._prices)
        if tariff is None and self._ledger.needs_prices:
            raise OverBudget(
                f"the budget is in dollars, and {identity.name} has no known price: give the "
                f'agent prices={{"{identity.name}": Price(...)}}, or install "stepwell[prices]"'
            )
        return tariff

    async def _settle(self, reservation: Reservation | None, usage: Usage | None) -> Decimal | None:
        if reservation and self._ledger:
            with _best_effort():
                if usage is not None:
                    return await self._ledger.settle(reservation, usage)
                await self._ledger.refund(reservation)
        return None


class _Metered(SelfTraced):
    def __init__(self, meter: Meter, model: Model) -> None:
        self.identity = identities(model)[0]
        self._meter = meter
        self._model = model

    async def complete(self, messages: Sequence[Message], request: Request | None = None) -> Reply:
        return await self._meter.call(self._model, messages, request or Request())


async def _send(
    model: Model, messages: Sequence[Message], request: Request, permit: Permit | None
) -> Reply:
    if permit is None:
        return await traced_complete(model, messages, request)
    # Check here too, since a model that sends its own requests skips the `before_sending` check.
    await permit.renew_if_late()
    try:
        with before_sending(permit.use):
            return await traced_complete(model, messages, request)
    except ModelError as error:
        if not error.sent:
            with _best_effort():
                await permit.give_back()
        raise


def _was_free(error: BaseException) -> bool:
    """Whether the call cannot have been billed. A 500 or a timeout may come after the work."""
    if not isinstance(error, ModelError) or error.code == "tool_use_failed":
        return False
    status = error.status or 0
    return not error.sent or status in (503, 529) or (400 <= status < 500 and status != 408)


@contextmanager
def _best_effort() -> Iterator[None]:
    """Log a failed correction and go on: counting too much is better than losing the reply."""
    try:
        yield
    except (psycopg.Error, DatabaseUnavailable) as error:
        logger.warning("a model call stays counted at its upper bound: %s", error)
