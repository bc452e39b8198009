"""The model calls of one attempt at a step, within its run's budget and its model's rates."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import psycopg

from stepwell.agents.budgets import spending
from stepwell.agents.budgets.held_back import pause_for
from stepwell.agents.budgets.ledger import Ledger
from stepwell.agents.budgets.meter import Meter, has_rates
from stepwell.agents.budgets.time_limit import TimeLimit
from stepwell.agents.context_window.prompt_size import PromptSize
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
from stepwell.agents.runs.cache import RunState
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
        """What to store with the last reply."""
        self._config = config
        self._run = run
        self._job_id = job_id
        self._database = database
        self._rates = rates
        self._time_limit = time_limit
        self._calls = 0

    async def ask(
        self,
        messages: Sequence[Message],
        request: Request,
        model: Model,
        count_at_commit: Callable[[Usage], None],
        *,
        is_turn: bool,
    ) -> Reply:
        """Call the model with the part of `messages` that it is shown. Raises `OverBudget`."""
        config, accounts = self._config, self._run.budget
        genai.conversation_id.set(self._run.conversation_id)
        messages = window(messages, config.max_result_length)
        self._calls += 1
        if accounts is None and config.compaction is None and not has_rates(model):
            reply = await traced_complete(model, messages, request)
            marks, refusal = {}, None
        else:
            ledger = None if accounts is None else Ledger(self._database, accounts, self._job_id)
            meter = Meter(self._rates, ledger, config.prices, PromptSize(messages, request))
            async with self._time_limit.cutting_off() if self._time_limit else nullcontext():
                reply = await self._call_or_wait(meter.around(model), messages, request)
            marks, refusal = meter.marks, meter.refusal

        usage = reply.usage
        if usage.reported:
            marks["tokens"] = [usage.input_tokens, usage.output_tokens + usage.unlisted_tokens]
        self.marks = marks
        # A turn commits its usage right after the call. Any other step may still fail, snooze or be
        # killed, so its usage is stored now.
        if is_turn or not await self._store_usage(usage):
            count_at_commit(usage)
        if refusal:
            raise refusal
        return reply

    async def _call_or_wait(
        self, model: Model, messages: Sequence[Message], request: Request
    ) -> Reply:
        """Call the model, and sleep here if any call but the step's first is held back.

        The first call waits by snoozing the job. A snooze at a later call would repeat the earlier
        calls, possibly for ever.
        """
        while True:
            try:
                return await traced_complete(model, messages, request)
            except ModelError as error:
                if self._calls == 1 or (pause := pause_for(error)) is None:
                    raise
            await asyncio.sleep(pause)

    async def _store_usage(self, usage: Usage) -> bool:
        """Return False on a database error, since an outage or a lock must not lose the reply."""
        try:
            await self._database.run(spending.add_usage(self._run.id, usage))
        except (psycopg.Error, DatabaseUnavailable):
            return False
        return True
