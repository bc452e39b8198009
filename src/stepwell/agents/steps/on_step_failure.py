"""What becomes of a run when one of its jobs does not complete."""

from stepwell.agents.approvals.edits import marks_of_edit
from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.endings import Reason
from stepwell.agents.runs import run_spans, store
from stepwell.agents.runs.attempt_limits import STEP_ATTEMPTS
from stepwell.agents.runs.cancel import cancel_jobs, cancel_run
from stepwell.agents.runs.edited_calls import edited_arguments
from stepwell.agents.runs.prompt_snapshot import take_snapshot
from stepwell.agents.steps.batches import start_next_calls
from stepwell.agents.steps.fan_out import cancel_children_left
from stepwell.agents.steps.place import StepArgs
from stepwell.agents.steps.results import attempts
from stepwell.agents.steps.services import StepServices
from stepwell.agents.steps.state import StepState
from stepwell.agents.steps.waiting import TRANSIENT_ERRORS, TRY_LATER
from stepwell.agents.visibility.failures import told_of_call
from stepwell.queue.jobs.job_error import Ended
from stepwell.queue.jobs.returns import Snooze
from stepwell.runtime.job import Job

_NOT_THE_MODELS = ("ContextFunctionError", "StepMisuse", "ToolsetError")
_THE_MODELS = ("NoAnswer", "HeldBack")


async def on_step_failure(
    agent: AgentDefinition, services: StepServices, job: Job, ended: Ended
) -> Snooze | None:
    """The follow-up of every step. `job` is the follow-up, and `ended` is the step's job."""
    if "run" not in ended.args:  # The step was enqueued directly, outside any run.
        return None
    database, runs = services.database, services.runs
    args = StepArgs(**{key: ended.args[key] for key in StepArgs._fields if key in ended.args})
    run = runs.get(args.run)
    if (stored := await runs.refresh(run, args.at, ended.id)) is None:
        return None
    if stored.awaits(ended.id):
        # Do not take a fresh prompt snapshot, because taking one may be what failed.
        snapshot = run.snapshot or take_snapshot(None)
        step = StepState(agent, services, job, run, args, snapshot, ended.id)
        step.steered, step.has_waited = stored.steered, ended.id in stored.waiters
        if step.is_between_batches:
            return await _go_on_with_calls(step)
        try:
            if ended.id in stored.waiters:
                abandon = store.abandon_call(run.id, ended.id, database.notify)
                await cancel_jobs(database, await database.run(abandon))
            await _stand_in_for(step, ended)
        except TRANSIENT_ERRORS:
            return TRY_LATER
        return None
    if ended.id in stored.waiters and args.call is None:
        try:
            await database.run(cancel_children_left(run.id, ended.id, database.notify))
        except TRANSIENT_ERRORS:
            return TRY_LATER
    if stored.summary.state == "cancelled" and stored.awaiting[:1] == [ended.id]:
        run_spans.record_duration(agent.name, stored.summary)
    else:
        runs.drop(run)
    return None


async def _go_on_with_calls(step: StepState) -> Snooze | None:
    """If a hook keeps refusing the next jobs, only a cancel can give their calls results."""
    try:
        return await start_next_calls(step)
    except Exception:
        if step.job.attempt >= STEP_ATTEMPTS:
            await cancel_run(step.database, step.run.id, "its next calls could not be enqueued")
        raise


async def _stand_in_for(step: StepState, ended: Ended) -> None:
    """Make the transition in place of the failed step, so that the transcript stays valid."""
    error = ended.error
    if step.call is not None:
        never_ran, kept = await step.database.run(attempts.read(ended))
        told, edited = told_of_call(ended, never_ran), None
        if step.has_waited:
            edited = await step.database.run(edited_arguments(ended.id))
            told += await step.database.run(store.sub_agent_calls(step.run.id, ended.id))
        step.answer_call(told, is_error=True, error=kept, marks=marks_of_edit(edited))
    elif ended.state == "cancelled" and step.steered:
        step.give_way()
    elif ended.state == "cancelled":
        step.fail("cancelled", f"{ended.worker}: {error.message}")
    elif error.type == "OverBudget":
        step.fail("budget", error.message)
    elif error.type == "OverCap":
        step.fail("cap", error.message)
    elif error.type == "ModelError":
        step.fail("model", error.message, error)
    else:
        has_loop = step.agent.loop is not None
        by_model = error.type in _THE_MODELS if has_loop else error.type not in _NOT_THE_MODELS
        reason: Reason = "model" if by_model and step.agent.is_turn(ended.worker) else "step"
        step.fail(reason, f"{ended.worker}: {error}", error)
