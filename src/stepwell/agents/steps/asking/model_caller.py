"""The model calls of one attempt at a step, within their budget, cap and rates."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any

from stepwell.agents.budgets.accounts import Accounts
from stepwell.agents.budgets.charge import Totals
from stepwell.agents.budgets.held_back import HeldBack, is_stopped_here
from stepwell.agents.budgets.meter import Meter
from stepwell.agents.budgets.prices import Tariff, free, load_price_list, tariff_for
from stepwell.agents.budgets.time_limit import TimeLimit
from stepwell.agents.budgets.unmetered import complete_unmetered
from stepwell.agents.context_window.hand_off import as_taken_over
from stepwell.agents.context_window.window import window
from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.events.drafts import Draft
from stepwell.agents.ledger.caps import Unit, units_of_caps
from stepwell.agents.ledger.entries import LedgerEntry, Payer, model_name
from stepwell.agents.models import Message, Model, ModelError, Reply, Request, traced_complete
from stepwell.agents.models.identity import Identity, identities
from stepwell.agents.models.quirks.inline_reasoning import is_asked_for, without_reasoning
from stepwell.agents.models.sending import (
    Wait,
    current_gate,
    current_wait,
    sleep_out,
    using,
)
from stepwell.agents.models.tracing import is_built_in
from stepwell.agents.runs.cache import RunState
from stepwell.agents.runs.model_calls import ModelCall
from stepwell.agents.steps.asking.usage_log import UsageLog
from stepwell.agents.turn_inputs.record import Record
from stepwell.agents.visibility.attachments import AttachmentFilter
from stepwell.agents.visibility.messages import SENT
from stepwell.agents.visibility.reasoning import sections_named_in
from stepwell.errors import DatabaseUnavailable
from stepwell.runtime.client.rates import Rates
from stepwell.runtime.connections.database import Database
from stepwell.runtime.job import Job
from stepwell.telemetry import genai

_OUTAGE_PAUSE = 0.5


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
        uncapped_until: float,
    ) -> None:
        self.marks: dict[str, Any] = {}
        """What to store with the last reply. A failed call leaves marks only of attachments."""
        self._config = agent.config
        self._override = agent.override
        self._may_take_over = agent.may_take_over
        self._has_loop = agent.loop is not None
        self._job = job
        self._database = database
        self._run = run
        claimed_at = job._claim.started_at
        self._payer = Payer(
            agent.name, run.conversation_id, run.partition, run.owner, job.id, claimed_at, log.began
        )
        self._abreast: set[uuid.UUID] = set()
        self._log = log
        self._uncapped_until = uncapped_until
        self._rates = rates
        self._time_limit = time_limit
        self._calls = self._sleeping = 0

    async def ask(
        self,
        messages: Sequence[Message],
        request: Request,
        model: Model | None,
        turn: Record | None,
    ) -> Reply:
        """Call the model with the part of `messages` that it can take. Raises `OverBudget`.

        `turn` is the record of the input, if the call is a turn. This completes it.
        """
        config, run = self._config, self._run
        genai.conversation_id.set(run.conversation_id)
        replaced: tuple[Identity, ...] | None = None
        if (override := self._override.get()) is not None:
            usual, model = model or config.fixed_model, override
            replaced = () if usual is None else identities(usual)
        elif model is None:
            model = await config.model_for(run.context)
        call = partial(self._call, model, replaced, request, turn)
        if turn is not None and self._has_loop:  # It alone decides what its model is sent.
            return await call(messages)
        if self._may_take_over:
            messages = as_taken_over(messages)
        whole, messages = messages, window(messages, config.max_result_length)
        if turn is not None and messages is not whole:
            turn["cut"] = config.max_result_length
        if not any(each.attachments for each in messages):
            return await call(messages)
        name, compacts = identities(model)[0].name, config.compaction is not None
        files = AttachmentFilter(name, run.transcript.messages, run.asked_at, compacts=compacts)
        try:
            return await files.ask(call, messages)
        finally:
            self.marks |= files.marks
            if turn is not None and files.left_out:
                turn["without"] = sorted(files.left_out)

    async def ask_with_draft(
        self,
        messages: Sequence[Message],
        request: Request,
        model: Model | None,
        turn: Record,
        position: int,
    ) -> tuple[Reply, bool]:
        """Take a turn whose text streams to readers. Also returns whether a draft may be stored."""
        for_users = self._config.output is None and not sections_named_in(request.instructions)
        draft = Draft(self._database, self._job, self._run.id, position, for_users=for_users)
        asking = self.ask(messages, request, model, turn)
        reply = await draft.show(asking, with_reasoning=is_asked_for(request))
        # An earlier attempt that was killed may have left a draft too.
        return reply, draft.written or self._job.attempt > 1

    @asynccontextmanager
    async def meter_for_direct_call(self) -> AsyncIterator[Meter]:
        """Charge a call to the tenant, and not to the run: it has no budget and shows no step."""
        self._calls += 1
        accounts = self._accounts(await self._cap(sleep_out), budget=None, number=self._calls)
        meter = Meter(self._rates, accounts, self._config.prices or {})
        try:
            yield meter
        finally:
            await self._log.enter(list(map(self._payer.entry, meter.totals.unreserved)))

    async def _call(
        self,
        model: Model,
        replaced: tuple[Identity, ...] | None,
        request: Request,
        turn: Record | None,
        messages: Sequence[Message],
    ) -> Reply:
        """`replaced` has the models that `model` stands in for, if it is a test's override."""
        self._calls += 1
        number, started = self._calls, time.monotonic()
        is_uncapped = turn is not None and started < self._uncapped_until
        cap = None if is_uncapped else await self._cap(self._wait)
        meter = await self._meter(model, cap, replaced, number)
        totals = meter.totals if meter else Totals()
        try:
            if meter is None:
                prices = self._config.prices
                with using(current_gate, None):
                    reply = await complete_unmetered(model, messages, request, prices, totals)
            else:
                reply = await self._metered(meter, model, messages, request)
            if not (request.accept_any or is_asked_for(request)):
                reply = without_reasoning(reply)
        except (Exception, asyncio.CancelledError) as error:
            call, entries = self._ended(number, identities(model)[0].name, totals, started)
            if turn is not None and not is_stopped_here(error):
                turn["model"] = model_name(call.model)
            if call.usage.total_tokens or call.dollars:
                await self._log.store(call._replace(failed=True), entries)
            else:
                await self._log.enter(entries)
            raise

        name = reply.model or (reply.answered_by or identities(model)[0]).name
        call, entries = self._ended(number, name, totals, started)
        self.marks = marks = meter.marks if meter else {}
        if (usage := reply.usage).reported:
            marks["tokens"] = [usage.input_tokens, usage.output_tokens + usage.unlisted_tokens]
        if call.dollars is not None:
            marks["dollars"] = f"{call.dollars:f}"
        if turn is None or self._run.budget is not None:
            # The message that has these marks is shown as a step, with the charges of its call.
            marks["call"] = [self._log.caller.attempt_id, number]
        if turn is not None:
            turn.update(model=model_name(name), ms=round((call.finished - started) * 1000))
            if call.dollars is None and totals.dollars is not None:
                turn["dollars"] = f"{totals.dollars:f}"
            marks[SENT] = turn
            self._log.count_turn(call, entries)
        else:
            await self._log.store(call, entries)
        return reply

    def _ended(
        self, number: int, name: str, totals: Totals, started: float
    ) -> tuple[ModelCall, list[LedgerEntry]]:
        """A call as its run shows it, and what the ledger lacks of it."""
        # A run's steps have dollars only if the run has an account for them to add up to.
        dollars = None if self._run.budget is None else totals.dollars
        call = ModelCall(number, name, totals.usage, dollars, False, started, time.monotonic())
        return call, list(map(self._payer.entry, totals.unreserved))

    async def _meter(
        self, model: Model, cap: Unit | None, replaced: tuple[Identity, ...] | None, number: int
    ) -> Meter | None:
        """Returns None for a call that needs no meter."""
        config, accounts = self._config, self._accounts(cap, self._run.budget, number)
        measures = config.compaction is not None
        if accounts is None and not measures and replaced is None and is_built_in(model):
            await load_price_list()  # Later, a cancel could part a reply from its entry.
            return None
        default = None if replaced is None else await self._tariff_in_place_of(replaced, accounts)
        return Meter(self._rates, accounts, config.prices or {}, measures, default)

    def _accounts(self, cap: Unit | None, budget: str | None, number: int) -> Accounts | None:
        """In a run with a budget, even a call that is not charged to it is entered beforehand."""
        if cap is None and self._run.budget is None:
            return None
        log, call = self._log, {**self._log.caller._asdict(), "number": number}
        return Accounts(self._database, log.backlog, self._payer, budget, cap, self._abreast, call)

    async def _metered(
        self, meter: Meter, model: Model, messages: Sequence[Message], request: Request
    ) -> Reply:
        with using(current_gate, meter), using(current_wait, self._wait):
            async with self._time_limit.cutting_off() if self._time_limit else nullcontext():
                return await traced_complete(model, messages, request)

    async def _cap(self, wait: Wait) -> Unit | None:
        """Read for each call, so that a new cap binds a run that is active."""
        if (tenant := self._payer.partition) is None:
            return None
        while True:
            try:
                return await self._database.load_batched(units_of_caps, tenant)
            except DatabaseUnavailable:
                await wait(HeldBack("the cap cannot be read", _OUTAGE_PAUSE, "database"))

    async def _tariff_in_place_of(
        self, replaced: tuple[Identity, ...], accounts: Accounts | None
    ) -> Tariff | None:
        """What an override with no price of its own is charged, so that a budget lets it answer."""
        for identity in replaced:
            if tariff := await tariff_for(identity, None, self._config.prices):
                return tariff
        return free if accounts and accounts.needs_prices else None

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
