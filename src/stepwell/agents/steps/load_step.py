"""What every job of a run does first: load the run, and check that the run still awaits it."""

import time
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any

from stepwell.agents.budgets.direct_calls import DirectCalls
from stepwell.agents.budgets.time_limit import TIME_IS_UP, TimeLimit
from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.errors import ToolsetError
from stepwell.agents.models import Message
from stepwell.agents.runs import run_spans
from stepwell.agents.runs.cache import MAX_TRANSCRIPT_BYTES, RunState
from stepwell.agents.runs.store import StoredRun
from stepwell.agents.steps.alone import Performed
from stepwell.agents.steps.fan_out import gather
from stepwell.agents.steps.place import StepArgs
from stepwell.agents.steps.raw_context import WrongContext, fail_for_context, validate_context
from stepwell.agents.steps.retries import wait_for_toolset
from stepwell.agents.steps.services import StepServices
from stepwell.agents.steps.state import StepState
from stepwell.agents.steps.waiting import MOVED_ON, TRANSIENT_ERRORS, TRY_LATER, wait_after
from stepwell.queue.jobs.returns import Cancel, Snooze
from stepwell.queue.lifecycle.claim import Claim
from stepwell.runtime.job import Job
from stepwell.telemetry import providers

StepBody = Callable[[StepState, Mapping[str, Any] | None], Awaitable[Snooze | Cancel | None]]
"""A turn, a tool call or a user's step. It sets the step's transition, or returns an outcome."""

_A_MOMENT = 0.02
_TOO_LARGE = (
    f"the conversation's messages take more than {MAX_TRANSCRIPT_BYTES:,} bytes: "
    "begin a new conversation"
)

_just_read: ContextVar[StoredRun | None] = ContextVar("stepwell.run", default=None)
"""The run that `run_span` has just read in this attempt, so that `load_step` need not reread it."""


async def run_step(
    agent: AgentDefinition,
    services: StepServices,
    job: Job,
    args: StepArgs,
    body: StepBody,
    given: Mapping[str, Any] | None,
) -> Snooze | Cancel | Performed | None:
    """Run one attempt at any job of a run. `given` is the input from the previous step."""
    try:
        step = await load_step(agent, services, job, args)
        if step and step.has_waited and step.call is None and not await gather(step):
            return None
    except TRANSIENT_ERRORS:
        return TRY_LATER
    except WrongContext as error:
        fail_for_context(agent, services, job, args, error)
        return None
    if step is None:
        return MOVED_ON
    if args.at is None and step.run.is_too_large:
        step.fail("step", _TOO_LARGE)
        return None
    if (limit := step.time_limit) and not limit.seconds_left and not step.is_between_batches:
        return _out_of_time(step)
    deadline = step.run.started + agent.config.deadline
    outcome: Snooze | Cancel | None
    kept: list[Message] = []
    try:
        with DirectCalls(step.meter_for_direct_call):
            outcome = await _snapshot_first(step, deadline) or await body(step, given)
            kept = step.appended
    except Exception as error:
        outcome = wait_after(error, step, services.timetable, deadline)
    finally:
        if step.emitter is not None:
            await step.emitter.close()
        if step.input is not None:
            keeping = step.input.keep_unless_among(kept, services.database)
            if job.interrupted:  # An attempt that is told to stop must not wait for the database.
                services.backlog.start(keeping)
            else:
                await keeping
    if (outcome := step.cap_wait or outcome) is None:
        return step.performed
    return limit.shorten(outcome) if limit and isinstance(outcome, Snooze) else outcome


async def load_step(
    agent: AgentDefinition, services: StepServices, job: Job, args: StepArgs
) -> StepState | None:
    """Returns None if the run no longer awaits this job."""
    runs = services.runs
    run = runs.get(args.run)
    stored = _just_read.get() if run.started else None
    # A job that was born claimed needs no read. Any other job has waited in the queue, and its run
    # may have ended meanwhile.
    if not (job.born_claimed and run.reaches(args.at)):
        stored = stored or await runs.refresh(run, args.at, job.id)
        if stored is None or not stored.awaits(job.id) or not _has_messages(run, args):
            runs.drop(run)  # After a hand-off, the cached state may be another agent's.
            return None
    if args.at is None and stored is not None and stored.context_is_raw:
        await validate_context(agent, services, run, stored.number)
    # The read above, or the commit in which this job was born claimed, has just looked for a cap.
    uncapped_until = 0 if run.has_cap else time.monotonic() + _A_MOMENT
    step = StepState(agent, services, job, run, args, run.snapshot, job.id)
    step.uncapped_until = uncapped_until
    if stored is not None:
        step.steered, step.has_waited = stored.steered, job.id in stored.waiters
    if run.budget is not None:
        step.time_limit = await TimeLimit.of(services.database, run.budget)
    return step


async def run_span(
    agent_name: str, services: StepServices, claim: Claim, arguments: Mapping[str, Any]
) -> str | None:
    """Return the run's span, the parent of each job's span. The first job to ask creates it."""
    if "run" not in arguments or (tracer := providers.tracer()) is None:
        return None
    run = services.runs.get(arguments["run"])
    if run.trace is None and (stored := await services.runs.refresh(run, arguments.get("at"))):
        _just_read.set(stored)
        if run.trace is None:
            # By default a top-level run gets its own trace, since its caller may start many runs or
            # export no spans.
            origin = run_spans.Origin(
                agent_name, claim.trace, claim.continue_trace or stored.is_child
            )
            run.trace = await run_spans.begin(
                services.database, tracer, run.id, origin, claim.partition
            )
    return run.trace


async def _snapshot_first(step: StepState, deadline: float) -> Snooze | None:
    """The first turn takes the prompt snapshot, so that a failure there is no guard's refusal."""
    if not (step.has_snapshot or step.agent.is_users_step(step.job.worker)):
        run = step.run
        try:
            snapshot = await step.agent.fresh_snapshot(
                run.context, run.id, run.owner, run.partition, lambda: step.view().messages
            )
            step.use_snapshot(snapshot)
        except ToolsetError as error:
            return wait_for_toolset(error, deadline)
    return None


def _has_messages(run: RunState, args: StepArgs) -> bool:
    """False if the conversation was deleted while its transcript was being read."""
    return run.is_too_large or len(run.transcript.messages) >= (args.at or run.first_position + 1)


def _out_of_time(step: StepState) -> Cancel | None:
    if step.call is not None:
        # The follow-up withdraws the call's approval or child run, and stores an error result. The
        # next turn then fails the run.
        return Cancel(f"{TIME_IS_UP}, and the call has no result")
    step.fail("budget", TIME_IS_UP)
    return None
