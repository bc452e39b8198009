"""A step that returns `Next` of many jobs, and the `then=` step that gathers them."""

from stepwell.agents.errors import StepMisuse
from stepwell.agents.runs import store
from stepwell.agents.steps.state import StepState
from stepwell.queue.db.statement import Statement, scalar
from stepwell.queue.jobs.new_job import NewJob
from stepwell.queue.jobs.returns import Next


async def fan_out(step: StepState, returned: Next) -> None:
    assert returned.then is not None
    if not step.agent.is_step(returned.then):
        raise StepMisuse(f"then= takes a step of {step.agent.name}, not {returned.then.worker}")
    # A job by name gets its worker's options first, since they may make it unique.
    resolved = await step.job._resolve_successors(Next(*returned.jobs))
    if returned.then.worker == step.agent.jobs.turn.worker:
        step.guarded = False
    step.fan_out([_as_child(step, job) for job in resolved.jobs], returned.then)


async def gather(step: StepState) -> bool:
    """Count the children's usage. Returns False if the run has given way to a new message.

    It does so only if a child did not complete, because the message may have stopped that child.
    """
    if usage := await step.database.run(_gather_children(step)):
        step.usage.count_children(store.read_usage(usage))
    if step.steered and any(each.state != "completed" for each in await step.job.upstream()):
        step.give_way()
        return False
    return True


def cancel_children_left(run_id: str, then_id: int, notify: bool) -> Statement[None]:
    """Cancel the children that were locked when their parent was cancelled."""
    return Statement(
        "select {schema}.cancel_children_left(%(run)s, %(then)s, %(notify)s)",
        {"run": run_id, "then": then_id, "notify": notify},
        lambda rows: None,
    )


def _as_child(step: StepState, job: NewJob) -> NewJob:
    if "unique" in job.spec:
        raise StepMisuse(
            f"{job.worker} is unique, so it cannot be a child: its twin may belong to another run. "
            "Give it .options(unique=None)"
        )
    if job.spec.get("follow_up", {}).get("worker") == f"{step.agent.name}.ended":
        raise StepMisuse(
            f"{job.worker} is a step, and a run takes one step at a time: fan out to "
            "agent.new(...) or to plain jobs"
        )
    inherited = {key: value for key, value in step.run.options.items() if key not in job.spec}
    # If its worker is not published yet, this keeps that worker's options from making it unique.
    return job.options(**inherited, trace="continue", unique=None)


def _gather_children(step: StepState) -> Statement[list[int] | None]:
    return Statement(
        "select {schema}.gather_children(%(run)s, %(job)s, %(notify)s)",
        {"run": step.run.id, "job": step.job.id, "notify": step.database.notify},
        scalar,
    )
