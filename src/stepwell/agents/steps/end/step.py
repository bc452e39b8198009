"""The body of the end step's job. The SQL function `end_step_of` makes that job."""

import inspect
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from stepwell.agents.budgets.direct_calls import DirectCalls
from stepwell.agents.budgets.time_limit import TimeLimit
from stepwell.agents.conversations.records import RunInfo, show_run
from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.errors import StepMisuse
from stepwell.agents.models.descriptions.functions import name_of
from stepwell.agents.runs import store
from stepwell.agents.steps.end.context import EndContext, EndedRun, EndState
from stepwell.agents.steps.services import StepServices
from stepwell.agents.steps.waiting import TRANSIENT_ERRORS, TRY_LATER, wait_after
from stepwell.errors import ConfigError
from stepwell.queue.jobs.returns import Cancel, Snooze
from stepwell.runtime.concurrency.user_function import UserFunction
from stepwell.runtime.job import Job
from stepwell.runtime.worker import require_first_parameter


class EndStep:
    def __init__(
        self, function: Callable[..., Any], agent: AgentDefinition, services: StepServices
    ) -> None:
        _require_signature(function)
        self._user_function = UserFunction(function)
        self._agent = agent
        self._services = services

    async def take(self, job: Job, run_id: str) -> Snooze | Cancel | None:
        try:
            ended = await self._services.database.run(show_run(run_id))
            step = await self._load(job, run_id)
        except TRANSIENT_ERRORS:
            return TRY_LATER
        if step is None or ended is None or ended.finished_at is None:
            return Cancel(f"there is no run {run_id} that has ended")
        try:
            with DirectCalls(step.meter_for_direct_call):
                result = await self._user_function.call(EndContext(step), ended)
        except Exception as error:
            waited = (datetime.now(UTC) - ended.finished_at).total_seconds()
            deadline = time.monotonic() - waited + self._agent.config.deadline
            result = wait_after(error, step, self._services.timetable, deadline)
        result = step.cap_wait or result
        if not isinstance(result, Snooze | None):
            raise StepMisuse(
                f'a step with on="end" returns None or Snooze, not {type(result).__name__}: its '
                "run has ended. To enqueue a job, pass conn=await ctx.transaction()"
            )
        step.attach_usage()
        return result

    async def _load(self, job: Job, run_id: str) -> EndState | None:
        database = self._services.database
        wanted = store.Wanted(run_id, 0, 0, 0, job.id, None)
        if (stored := store.read_run(await database.load_batched(store.load, wanted))) is None:
            return None
        step = EndState(self._agent, self._services, job, EndedRun(run_id, stored))
        if stored.budget is not None:
            # The step runs even if the time is up. Only its model calls are refused.
            step.time_limit = await TimeLimit.of(database, stored.budget)
        return step


def _require_signature(function: Callable[..., Any]) -> None:
    require_first_parameter(function, "step", "ctx: Context")
    signature = inspect.signature(function)
    try:
        signature.bind(None, None)
    except TypeError:
        fits = False
    else:
        first = next(iter(signature.parameters.values()))
        fits = first.annotation not in (RunInfo, RunInfo.__name__)
    if not fits:
        raise ConfigError(
            f'{name_of(function)}: a step with on="end" takes (ctx: Context, ended: RunInfo)'
        )
