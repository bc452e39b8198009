"""The model calls of one attempt at a step, within its run's budget and its model's rates."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from stepwell.agents.budgets.charge import usage_of
from stepwell.agents.budgets.ledger import Ledger
from stepwell.agents.budgets.meter import Meter
from stepwell.agents.budgets.prices import Tariff, free, tariff_for
from stepwell.agents.budgets.time_limit import TimeLimit
from stepwell.agents.context_window.hand_off import as_taken_over
from stepwell.agents.context_window.window import window
from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.events.drafts import Draft
from stepwell.agents.models import Message, Model, ModelError, Reply, Request, traced_complete
from stepwell.agents.models.identity import identities
from stepwell.agents.models.quirks.inline_reasoning import is_asked_for, without_reasoning
from stepwell.agents.models.sending import current_gate, current_wait, sleep_out, using
from stepwell.agents.models.tracing import is_built_in
from stepwell.agents.runs.cache import RunState
from stepwell.agents.runs.model_calls import ModelCall
from stepwell.agents.steps.asking.usage_log import UsageLog
from stepwell.agents.visibility.attachments import AttachmentFilter
from stepwell.runtime.client.rates import Rates
from stepwell.runtime.connections.database import Database
from stepwell.runtime.job import Job
from stepwell.telemetry import genai


class ModelCaller:
    def __init__(
        self,
        agent: AgentDefinition,
        run: RunState,
        job: Job,
        database: Database,
        rates: Rates,
        time_limit: TimeLimit | None,
        log: UsageLog,
    ) -> None:
        self.marks: dict[str, Any] = {}
        """What to store with the last reply. A failed call leaves marks only of attachments."""
        self._config = agent.config
        self._override = agent.override
        self._may_take_over = agent.may_take_over
        self._job = job
        self._database = database
        self._run = run
        self._ledger = None if run.budget is None else Ledger(database, run.budget, job.id)
        self._log = log
        self._rates = rates
        self._time_limit = time_limit
        self._calls = self._sleeping = 0

    async def ask(
        self,
        messages: Sequence[Message],
        request: Request,
        model: Model | None,
        *,
        is_turn: bool,
    ) -> Reply:
        """Call the model with the part of `messages` that it can take. Raises `OverBudget`."""
        config, run = self._config, self._run
        genai.conversation_id.set(run.conversation_id)
        default_tariff = None
        if (override := self._override.get()) is not None:
            default_tariff = await self._tariff_in_place_of(model or config.fixed_model)
            model = override
        elif model is None:
            model = config.model_for(run.context)
        if self._may_take_over:
            messages = as_taken_over(messages)
        messages = window(messages, config.max_result_length)
        call = partial(self._call, model, default_tariff, request, is_turn)
        if not any(each.attachments for each in messages):
            return await call(messages)
        name, compacts = identities(model)[0].name, config.compaction is not None
        files = AttachmentFilter(name, run.transcript.messages, run.asked_at, compacts=compacts)
        try:
            return await files.ask(call, messages)
        finally:
            self.marks |= files.marks

    async def ask_with_draft(
        self, messages: Sequence[Message], request: Request, model: Model | None, position: int
    ) -> tuple[Reply, bool]:
        """Take a turn whose text streams to readers. Also returns whether a draft may be stored."""
        draft = Draft(self._database, self._job, self._run.id, position)
        asking = self.ask(messages, request, model, is_turn=True)
        reply = await draft.show(asking, with_reasoning=is_asked_for(request))
        # An earlier attempt that was killed may have left a draft too.
        return reply, draft.written or self._job.attempt > 1

    async def _tariff_in_place_of(self, replaced: Model | None) -> Tariff | None:
        """What an override with no price of its own is charged, so that a budget lets it answer."""
        if self._ledger is None:
            return None
        for identity in () if replaced is None else identities(replaced):
            if tariff := await tariff_for(identity, None, self._config.prices):
                return tariff
        return free if self._ledger.needs_prices else None

    async def _call(
        self,
        model: Model,
        default_tariff: Tariff | None,
        request: Request,
        is_turn: bool,
        messages: Sequence[Message],
    ) -> Reply:
        config = self._config
        self._calls += 1
        number, started = self._calls, time.monotonic()
        if self._ledger is None and config.compaction is None and is_built_in(model):
            meter = None
        else:
            measures = config.compaction is not None
            meter = Meter(self._rates, self._ledger, config.prices, measures, default_tariff)
        try:
            if meter is None:
                reply = await traced_complete(model, messages, request)
            else:
                reply = await self._metered(meter, model, messages, request)
            if not is_asked_for(request):
                reply = without_reasoning(reply)
        except (Exception, asyncio.CancelledError) as error:
            billed = meter.totals.usage if meter else usage_of(error)
            dollars = meter.totals.dollars if meter else None
            if billed.total_tokens or dollars:
                asked = identities(model)[0].name
                await self._log.store(
                    ModelCall(number, asked, billed, dollars, True, started, time.monotonic())
                )
            raise

        self.marks = marks = meter.marks if meter else {}
        if (usage := reply.usage).reported:
            marks["tokens"] = [usage.input_tokens, usage.output_tokens + usage.unlisted_tokens]
        usage, dollars = (meter.totals.usage, meter.totals.dollars) if meter else (usage, None)
        if dollars is not None:
            marks["dollars"] = f"{dollars:f}"
        name = reply.model or (reply.answered_by or identities(model)[0]).name
        call = ModelCall(number, name, usage, dollars, False, started, time.monotonic())
        if is_turn:
            self._log.count_turn(call)
        else:
            # A summary's note has these marks, and is shown as a step in place of its call.
            marks["call"] = [self._log.caller.attempt_id, number]
            await self._log.store(call)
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
