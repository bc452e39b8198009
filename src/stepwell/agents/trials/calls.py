"""The model calls of one attempt at a trial's job, within the trial's budget."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from uuid import UUID

from stepwell.agents.budgets.accounts import Accounts
from stepwell.agents.budgets.meter import Meter
from stepwell.agents.budgets.time_limit import TimeLimit
from stepwell.agents.definition.config import AgentConfig
from stepwell.agents.ledger.entries import Payer
from stepwell.agents.models import Message, Model, Reply, Request, traced_complete
from stepwell.agents.models.quirks.inline_reasoning import is_asked_for, without_reasoning
from stepwell.agents.models.sending import current_gate, using
from stepwell.agents.steps.services import StepServices
from stepwell.agents.trials.records import Figures
from stepwell.runtime.job import Job


class TrialCalls:
    """The ledger has them under `CANDIDATE.trial` with no tenant, so they spend nobody's cap."""

    def __init__(self, config: AgentConfig, services: StepServices, job: Job, budget: str) -> None:
        self._config = config
        self._services = services
        self._budget = budget
        self._abreast: set[UUID] = set()
        claimed_at, now = job._claim.started_at, time.monotonic()
        self._payer = Payer(f"{config.name}.trial", "", None, None, job.id, claimed_at, now)

    @asynccontextmanager
    async def meter(self) -> AsyncIterator[Meter]:
        services, payer = self._services, self._payer
        accounts = Accounts(
            services.database, services.backlog, payer, self._budget, None, self._abreast
        )
        meter = Meter(services.rates, accounts, self._config.prices or {})
        try:
            yield meter
        finally:
            services.backlog.add(list(map(payer.entry, meter.totals.unreserved)))

    async def ask(
        self, model: Model, messages: Sequence[Message], request: Request
    ) -> tuple[Reply, Figures]:
        limit = await TimeLimit.of(self._services.database, self._budget)
        started = time.monotonic()
        async with self.meter() as meter, limit.cutting_off() if limit else nullcontext():
            with using(current_gate, meter):
                reply = await traced_complete(model, messages, request)
        tokens = reply.usage.total_tokens if reply.usage.reported else None
        figures = Figures(meter.totals.dollars, time.monotonic() - started, tokens)
        is_whole = request.accept_any or is_asked_for(request)
        return reply if is_whole else without_reasoning(reply), figures
