"""The model calls of one attempt at a step, within its run's budget and its model's rates."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import psycopg

from stepwell.agents.budgets import spending
from stepwell.agents.budgets.held_back import pause_for
from stepwell.agents.budgets.ledger import Ledger
from stepwell.agents.budgets.meter import Meter, has_rates
from stepwell.agents.context_window.prompt_size import PromptSize
from stepwell.agents.context_window.window import window
from stepwell.agents.models import (
    Message,
    Model,
    ModelError,
    Reply,
    Request,
    Usage,
    traced_complete,
)
from stepwell.errors import DatabaseUnavailable
from stepwell.telemetry import genai

if TYPE_CHECKING:
    from stepwell.agents.steps.state import Stage


class ModelCaller:
    def __init__(self) -> None:
        self.marks: dict[str, Any] = {}
        """What to store with the last reply."""
        self._calls = 0

    async def ask(
        self,
        stage: "Stage",
        messages: Sequence[Message],
        request: Request,
        *,
        model: Model | None = None,
        is_turn: bool = False,
    ) -> Reply:
        """Raises OverBudget. Of a transcript, the model is shown only the window."""
        app, profile, accounts = stage.crew.app, stage.crew.profile, stage.state.budget
        genai.conversation_id.set(stage.state.conversation_id)
        model = model or profile.model_for(stage.state.context)
        messages = window(messages, profile.max_result_length)
        self._calls += 1
        if accounts is None and profile.compaction is None and not has_rates(model):
            reply = await traced_complete(model, messages, request)
            marks, refusal = {}, None
        else:
            ledger = None if accounts is None else Ledger(app.database, accounts, stage.job.id)
            meter = Meter(app.rates, ledger, profile.prices, PromptSize(messages, request))
            async with stage.time_limit.cutting_off() if stage.time_limit else nullcontext():
                reply = await self._patiently(meter.around(model), messages, request)
            marks, refusal = meter.marks, meter.refusal

        usage = reply.usage
        if usage.reported:
            marks["tokens"] = [usage.input_tokens, usage.output_tokens + usage.unlisted_tokens]
        self.marks = marks
        if is_turn:  # Its commit follows at once.
            stage.count(usage)
        else:
            await _count_now(stage, usage)
        if refusal:
            raise refusal
        return reply

    async def _patiently(
        self, model: Model, messages: Sequence[Message], request: Request
    ) -> Reply:
        """A step's only call waits by a snooze. With several, that could repeat them for ever."""
        while True:
            try:
                return await traced_complete(model, messages, request)
            except ModelError as error:
                if self._calls == 1 or (pause := pause_for(error)) is None:
                    raise
            await asyncio.sleep(pause)


async def _count_now(stage: "Stage", usage: Usage) -> None:
    """The attempt may yet fail, snooze or be killed. No outage or lock may cost it its reply."""
    try:
        await stage.crew.app.database.run(spending.add_usage(stage.state.id, usage))
    except (psycopg.Error, DatabaseUnavailable):
        stage.count(usage)
