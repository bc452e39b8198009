"""Seeded graphs that grow, fail and are steered at random never stall or start a job early."""

import random

import pytest

from stepwell import Workflow
from stepwell.queue.admin import job_admin
from stepwell.queue.flows import workflows
from stepwell.queue.lifecycle.finish import Outcome
from tests.queue.flows.by_hand import grown, start
from tests.support.hand import completed, failed, work

FAILED = {"cancelled", "discarded"}
ENDED = {"completed", *FAILED}


def random_graph(rng, size):
    prefix = rng.getrandbits(40)
    names = [f"{prefix}/{n}" for n in range(size)]
    callbacks = {name: work() for name in ("on_success", "on_end") if rng.random() < 0.5}
    flow = Workflow("random", **callbacks)
    for n in rng.sample(range(size), size):
        after = rng.sample(names[:n], min(n, rng.randrange(3)))
        job = work(sequence=None if after else rng.choice([None, "k"]))
        flow.add(names[n], job, after=after, if_failed=rng.choice(["cancel", "cancel", "run"]))
    return flow


def random_outcome(rng, claim):
    return rng.choices(
        [
            completed(claim),
            grown(claim, random_graph(rng, rng.randrange(3))),
            failed(claim, "discarded"),
            Outcome(claim.id, claim.token, "cancelled"),
            failed(claim),
        ],
        [6, 2, 2, 1, 1],
    )[0]


def checked_jobs(sql, hand, ref, before):
    """The jobs by id, after one commit that changed those in `before`."""
    jobs = {job.id: job for job in hand.run(workflows.members(ref.id, 10_000, 0))}
    in_line = sql.column("select job_id from turns order by position")
    unstarted = sql.column("select id from live_jobs where started_at is null and waiting_for = 0")
    for job in jobs.values():
        needed = {jobs[need].state for need in job.needs}
        was_held = job.id not in before or before[job.id].state in {"waiting", *ENDED}
        if job.id in unstarted:
            assert needed <= ENDED, f"{job} is due before its dependencies have ended"
        if job.state == "waiting":
            assert needed - ENDED or job.id in in_line[1:], f"{job} has stalled"
        elif job.state not in ENDED and was_held:
            assert needed <= (ENDED if job.if_failed == "run" else {"completed"}), f"{job} is early"
    assert all(jobs[job_id].state == "waiting" for job_id in in_line[1:])

    states = {job.state for job in jobs.values()}
    worst = next((state for state in ("discarded", "cancelled") if state in states), "completed")
    assert hand.run(workflows.get(ref.id))[0].state == ("running" if states - ENDED else worst)
    return jobs


@pytest.mark.parametrize("seed", range(4))
def test_every_job_starts_when_it_may_and_no_sooner(sql, hand, seed):
    rng = random.Random(seed)
    ref = start(hand, random_graph(rng, 12))
    jobs, claims = checked_jobs(sql, hand, ref, {}), []
    for _ in range(40):
        claims += hand.poll()
        rng.shuffle(claims)
        match rng.choices(["finish", "some", "whole"], [5, 3, 1])[0]:
            case "finish":
                hand.finish(*[random_outcome(rng, claim) for claim in claims[:3]])
                del claims[:3]
            case "some":
                some = rng.sample(sorted(jobs), 2)
                hand.run(job_admin.change(rng.choice(["cancel", "retry"]), some, False))
            case "whole":
                hand.run(workflows.change(rng.choice(["cancel", "retry", "retry"]), ref.id, False))
        jobs = checked_jobs(sql, hand, ref, jobs)

    while claims := claims + hand.poll():
        hand.finish(*map(completed, claims))
        jobs, claims = checked_jobs(sql, hand, ref, jobs), []
    for table in ("live_jobs", "countdowns", "turns", "sequences"):
        assert sql(f"select * from {table}") == []
