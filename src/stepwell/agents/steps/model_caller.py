"""The model calls of one attempt at a step, within its run's budget and its model's rates."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import psycopg

from stepwell.agents.budgets import spending
from stepwell.agents.budgets.charge import usage_of
from stepwell.agents.budgets.ledger import Ledger
from stepwell.agents.budgets.meter import Meter
from stepwell.agents.budgets.time_limit import TimeLimit
from stepwell.agents.context_window.window import window
from stepwell.agents.definition.config import AgentConfig
from stepwell.agents.models import (
    Message,
    Model,
    ModelError,
    Reply,
    Request,
    Usage,
    traced_complete,
)
from stepwell.agents.models.identity import identities
from stepwell.agents.models.quirks.inline_reasoning import is_asked_for, without_reasoning
from stepwell.agents.models.sending import current_gate, current_wait, sleep_out, using
from stepwell.agents.models.tracing import is_built_in
from stepwell.agents.runs.cache import RunState
from stepwell.agents.visibility.attachments import AttachmentFilter
from stepwell.errors import DatabaseUnavailable
from stepwell.runtime.client.rates import Rates
from stepwell.runtime.connections.database import Database
from stepwell.telemetry import genai


class ModelCaller:
    def __init__(
        self,
        config: AgentConfig,
        run: RunState,
        job_id: int,
        database: Database,
        rates: Rates,
        time_limit: TimeLimit | None,
    ) -> None:
        self.marks: dict[str, Any] = {}
        """What to store with the last reply. A failed call leaves marks only of attachments."""
        self._config = config
        self._run = run
        self._ledger = None if run.budget is None else Ledger(database, run.budget, job_id)
        self._database = database
        self._rates = rates
        self._time_limit = time_limit
        self._calls = self._sleeping = 0

    async def ask(
        self,
        messages: Sequence[Message],
        request: Request,
        model: Model | None,
        count_at_commit: Callable[[Usage], None],
        *,
        is_turn: bool,
    ) -> Reply:
        """Call the model with the part of `messages` that it can take. Raises `OverBudget`."""
        config, run = self._config, self._run
        genai.conversation_id.set(run.conversation_id)
        model = model or config.model_for(run.context)
        messages = window(messages, config.max_result_length)
        call = partial(self._call, model, request, count_at_commit, is_turn)
        if not any(each.attachments for each in messages):
            return await call(messages)
        name, compacts = identities(model)[0].name, config.compaction is not None
        files = AttachmentFilter(name, run.transcript.messages, run.asked_at, compacts=compacts)
        try:
            return await files.ask(call, messages)
        finally:
            self.marks |= files.marks

    async def _call(
        self,
        model: Model,
        request: Request,
        count_at_commit: Callable[[Usage], None],
        is_turn: bool,
        messages: Sequence[Message],
    ) -> Reply:
        config = self._config
        self._calls += 1
        if self._ledger is None and config.compaction is None and is_built_in(model):
            meter = None
        else:
            meter = Meter(self._rates, self._ledger, config.prices, config.compaction is not None)
        try:
            if meter is None:
                reply = await traced_complete(model, messages, request)
            else:
                reply = await self._metered(meter, model, messages, request)
            if not is_asked_for(request):
                reply = without_reasoning(reply)
        except Exception as error:
            billed = meter.totals.usage if meter else usage_of(error)
            if billed.total_tokens and not await self._store_usage(billed):
                count_at_commit(billed)
            raise

        self.marks = marks = meter.marks if meter else {}
        if (usage := reply.usage).reported:
            marks["tokens"] = [usage.input_tokens, usage.output_tokens + usage.unlisted_tokens]
        if meter:
            usage = meter.totals.usage
            if meter.totals.dollars is not None:
                marks["dollars"] = f"{meter.totals.dollars:f}"
        # A turn commits its usage right after the call. Any other step may still fail, snooze or be
        # killed, so its usage is stored now.
        if is_turn or not await self._store_usage(usage):
            count_at_commit(usage)
        return reply

    async def _metered(
        self, meter: Meter, model: Model, messages: Sequence[Message], request: Request
    ) -> Reply:
        with using(current_gate, meter), using(current_wait, self._wait):
            async with self._time_limit.cutting_off() if self._time_limit else nullcontext():
                return await traced_complete(model, messages, request)

    async def _wait(self, held: ModelError) -> None:
        """Raise, so that the job snoozes, if every other call of the step is held back too.

        Otherwise sleep, since a snooze would repeat the other calls, possibly for ever.
        """
        if self._sleeping == self._calls - 1:
            raise held
        self._sleeping += 1
        try:
            await sleep_out(held)
        finally:
            self._sleeping -= 1

    async def _store_usage(self, usage: Usage) -> bool:
        """Return False on a database error, since an outage or a lock must not lose the reply."""
        try:
            await self._database.run(spending.add_usage(self._run.id, usage))
        except (psycopg.Error, DatabaseUnavailable):
            return False
        return True
