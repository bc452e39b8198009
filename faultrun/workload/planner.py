"""The agent that fans out, round after round, and then has its model answer."""

from typing import Any

from faultrun.workload import effects, plans
from faultrun.workload.agent import clerk, model_for, record_end
from faultrun.workload.app import app
from faultrun.workload.prompts import Prompt
from faultrun.workload.workers import soon
from stepwell import Job, NewJob, Next, Snooze
from stepwell.agents import Agent, Context, Fail

planner = Agent(app, "planner", model=model_for, context=str, instructions="Do as you are told.")
planner.step(on="end", max_attempts=20, backoff=soon)(record_end)


@planner.step(on="message", max_attempts=20, backoff=soon)
async def plan(ctx: Context[str], number: int = 0) -> Next | Fail:
    """Writes down what it read of the round before, and begins the next."""
    prompt = Prompt.read((await ctx.messages())[-1].text)
    read = [[each.id, each.state, each.result] for each in await ctx.upstream()]
    await effects.write(ctx.job, plans.step_key(prompt, number), read)
    if number == len(prompt.rounds):
        return Next(planner.turn.new())
    if prompt.rounds[number] == [plans.FAIL]:
        return Fail("as planned")
    return Next(*map(_job_of, plans.children_of(prompt)[number]), then=plan.new(number + 1))


@app.worker(backoff=soon)
async def errand(job: Job, key: str, flaky: bool) -> str:
    await effects.write_or_attach(job, key)
    if flaky and job.attempt == 1:
        raise RuntimeError("the first attempt fails, after its write")
    return key


@app.worker
async def endless(job: Job, key: str) -> Snooze:
    """Only its parent can end it. It is often being claimed or put back when the parent tries."""
    return Snooze(0.05)


@app.worker(backoff=soon)
async def reviewing(job: Job, key: str) -> list[list[Any]]:
    """Comes after a run's job in a workflow."""
    await effects.write_or_attach(job, key)
    return [[each.id, each.state, each.result] for each in await job.upstream()]


def _job_of(child: plans.Child) -> NewJob:
    if child.prompt:
        return (planner if child.prompt.rounds else clerk).new(child.prompt.text)
    if child.kind == "endless":
        return endless.new(child.key)
    return errand.new(child.key, flaky=child.kind == "flaky")
