"""What every job of a run does first: find the run's state, and whether the run still wants it."""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from stepwell.agents.budgets.time_limit import TIME_IS_UP, TimeLimit
from stepwell.agents.models import ModelError
from stepwell.agents.runs import run_spans
from stepwell.agents.runs.store import StoredRun
from stepwell.agents.steps.retries import wait_out
from stepwell.agents.steps.state import Place, Stage
from stepwell.agents.steps.waiting import HOLDUPS, MOVED_ON, TRY_LATER
from stepwell.queue.jobs.returns import Cancel, Snooze
from stepwell.runtime.job import Job
from stepwell.telemetry import providers

if TYPE_CHECKING:
    from stepwell.agents.steps.workers import Crew

Body = Callable[[Stage, Mapping[str, Any] | None], Awaitable[Snooze | Cancel | None]]
"""A turn, a tool call or a user's step. It makes its move on the stage, or returns an outcome."""

_just_read: ContextVar[StoredRun | None] = ContextVar("stepwell.run", default=None)
"""What this attempt has read to begin its span, and need not read again."""


def with_prologue(crew: "Crew", body: Body) -> Callable[..., Awaitable[Snooze | Cancel | None]]:
    async def work(
        job: Job,
        run: str,
        at: int | None = None,
        turns: int = 0,
        steps: int = 0,
        call: int | None = None,
        input: dict[str, Any] | None = None,
    ) -> Snooze | Cancel | None:
        try:
            stage = await _stage(crew, job, Place(run, at, turns, steps, call))
        except HOLDUPS:
            return TRY_LATER
        if stage is None:
            return MOVED_ON
        if (limit := stage.time_limit) and not limit.seconds_left:
            return _out_of_time(stage)
        try:
            outcome = await body(stage, input)
        except ModelError as error:
            outcome = wait_out(error, stage)
        return limit.shorten(outcome) if limit and isinstance(outcome, Snooze) else outcome

    return work


async def run_span(crew: "Crew", caller: str | None, arguments: Mapping[str, Any]) -> str | None:
    """The parent of a job's span. The first job to want it begins it."""
    if "run" not in arguments or providers.tracer() is None:
        return None
    state = crew.runs.get(arguments["run"])
    if state.trace is None and (stored := await crew.runs.refresh(state)):
        _just_read.set(stored)
        if state.trace is None:
            await run_spans.begin(crew.app.database, crew.name, state, caller)
    return state.trace


async def _stage(crew: "Crew", job: Job, place: Place) -> Stage | None:
    state = crew.runs.get(place.run)
    # While a job waits, its run may be cancelled or leave it behind.
    stored = _just_read.get() if state.started else None
    if not job.born_claimed or not state.reaches(place.at):
        stored = stored or await crew.runs.refresh(state)
        if stored is None or not stored.awaits(job.id):
            crew.runs.drop(state)  # What was read may be another agent's, after a hand-off.
            return None
    setup = state.setup or await crew.todays_setup(state)
    stage = Stage(crew, job, state, place, setup, job.id)
    if stored is not None:
        stage.steered, stage.has_waited = stored.steered, job.id in stored.waiters
    if state.budget is not None:
        stage.time_limit = await TimeLimit.of(crew.app.database, state.budget)
    return stage


def _out_of_time(stage: Stage) -> Cancel | None:
    """A call's follow-up withdraws what it waited for and answers it. The next turn fails."""
    if stage.call is not None:
        return Cancel(f"{TIME_IS_UP}, and the call has no result")
    stage.fail("budget", TIME_IS_UP)
    return None
