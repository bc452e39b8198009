"""What becomes of a run when one of its jobs does not complete."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from stepwell.agents.endings import Reason
from stepwell.agents.run import cancel_jobs
from stepwell.agents.runs import run_spans, store
from stepwell.agents.runs.prompt_snapshot import describe_tools, setup_of
from stepwell.agents.steps.state import Place, Stage
from stepwell.agents.steps.waiting import HOLDUPS, TRY_LATER
from stepwell.queue.jobs.job_error import Ended
from stepwell.queue.jobs.returns import Snooze
from stepwell.runtime.job import Job

if TYPE_CHECKING:
    from stepwell.agents.steps.workers import Crew

_NOT_THE_MODELS = ("StepMisuse", "ToolsetError")


def follow_up_of(crew: "Crew") -> Callable[[Job, Ended], Awaitable[Snooze | None]]:
    app = crew.app

    async def follow_up(job: Job, ended: Ended) -> Snooze | None:
        if "run" not in ended.args:  # Someone enqueued a step by itself.
            return None
        place = Place(**{key: ended.args[key] for key in Place._fields if key in ended.args})
        state = crew.runs.get(place.run)
        if (stored := await crew.runs.refresh(state)) is None:
            return None
        if stored.awaits(ended.id):
            if ended.id in stored.waiters:
                abandon = store.abandon_call(state.id, ended.id, app.settings.notify)
                try:
                    await cancel_jobs(app, await app.database.run(abandon))
                except HOLDUPS:
                    return TRY_LATER
            # Not today's setup: making that may be what failed.
            setup = state.setup or setup_of(None, describe_tools([], None))
            _stand_in_for(Stage(crew, job, state, place, setup, ended.id), ended)
        elif stored.summary.state == "cancelled" and stored.awaiting[:1] == [ended.id]:
            run_spans.close(crew.name, state, stored.summary)
        else:
            crew.runs.drop(state)
        return None

    return follow_up


def _stand_in_for(stage: Stage, ended: Ended) -> None:
    """Make the move that the job never will, so that the transcript stays valid."""
    error = ended.error
    if stage.call is not None:
        cause = error.message if ended.state == "cancelled" else str(error)
        stage.answer_call(f"Error: {cause}", is_error=True)
    elif ended.state == "cancelled":
        stage.fail("cancelled", f"{ended.worker}: {error.message}")
    elif error.type == "OverBudget":
        stage.fail("budget", error.message)
    elif error.type == "ModelError":
        stage.fail("model", error.message)
    else:
        by_model = stage.crew.is_turn(ended.worker) and error.type not in _NOT_THE_MODELS
        reason: Reason = "model" if by_model else "step"
        stage.fail(reason, f"{ended.worker}: {error}")
