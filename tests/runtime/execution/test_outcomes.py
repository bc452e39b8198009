import asyncio
from datetime import timedelta

import pytest

from stepwell import Batch, Cancel, Job, NewJob, Next, Snooze
from stepwell.runtime.worker import default_backoff
from tests.support.waiting import until


def at_once(attempt, error):
    return 0


async def run(app, job):
    async with app.running():
        return await app.jobs.wait((await app.enqueue(job)).id, 60)


async def test_a_failed_job_is_retried_after_its_own_backoff(app):
    asked = []

    @app.worker(backoff=lambda *given: asked.append(given) or timedelta(milliseconds=10))
    def flaky(job: Job):
        if job.attempt < 3:
            raise ValueError(f"try {job.attempt}")
        return "done"

    info = await run(app, flaky.new())
    assert (info.state, info.attempt, info.result) == ("completed", 3, "done")
    assert [(attempt, str(error)) for attempt, error in asked] == [(1, "try 1"), (2, "try 2")]
    assert [(error.attempt, str(error)) for error in info.errors] == [
        (1, "ValueError: try 1"),
        (2, "ValueError: try 2"),
    ]
    assert "in flaky" in info.errors[0].traceback


async def test_a_job_is_discarded_after_its_last_attempt_and_keeps_its_last_errors(app):
    @app.worker(max_attempts=25, backoff=at_once)
    async def doomed(job: Job):
        raise ValueError(job.is_last_attempt)

    info = await run(app, doomed.new())
    assert (info.state, info.attempt) == ("discarded", 25)
    assert [error.attempt for error in info.errors] == list(range(6, 26))
    assert [error.message for error in info.errors[-2:]] == ["False", "True"]


@pytest.mark.parametrize(("attempt", "least", "most"), [(1, 1, 5), (10_000, 1800, 3600)])
async def test_the_default_backoff_is_capped_whatever_the_attempt_and_the_id(
    app, sql, attempt, least, most
):
    @app.worker(max_attempts=20_000)
    async def failing(job: Job):
        if job.attempt > attempt:
            await asyncio.Event().wait()
        raise ValueError(job.id)

    sql("select setval('job_ids', %s)", 2**53)
    ref = await failing.enqueue()
    sql("update live_jobs set attempt = %s, failures = %s", attempt - 1, attempt - 1)
    async with app.running():
        await until(lambda: sql.value("select errors from jobs"))
        info = await app.jobs.get(ref.id)
        assert await app.jobs.cancel(ref.id)
    assert info.errors[0].message == str(ref.id) == str(2**53 + 1)
    assert least <= (info.run_at - info.errors[0].at).total_seconds() <= most


def test_the_default_backoff_has_jitter():
    assert len({default_backoff(5, ValueError()) for _ in range(10)}) > 1


async def test_a_timeout_fails_the_attempt(app):
    @app.worker(timeout=600, max_attempts=2, backoff=at_once)
    async def hang(job: Job):
        await asyncio.Event().wait()

    info = await run(app, hang.new().options(timeout=0.05))
    assert (info.state, [error.type for error in info.errors]) == (
        "discarded",
        ["TimeoutError"] * 2,
    )


@pytest.mark.slow
async def test_a_thousand_snoozes_spend_no_attempt_and_no_space(app, sql):
    attempts, sizes = [], []

    @app.worker(max_attempts=3)
    async def patient(job: Job):
        attempts.append(job.attempt)
        if len(attempts) in (2, 1001):
            sizes.append(sql.value("select pg_column_size(job) from live_jobs job"))
        if len(attempts) <= 1000:
            return Snooze(0 if len(attempts) % 100 else 0.005)
        return None

    info = await run(app, patient.new())
    assert (info.state, info.attempt, info.errors) == ("completed", 1, [])
    assert attempts == [1] * 1001
    assert sizes[0] == sizes[1]


async def test_a_worker_cancels_its_job(app):
    @app.worker
    async def give_up(job: Job):
        return Cancel("no such user\0")

    info = await run(app, give_up.new())
    assert (info.state, info.attempt) == ("cancelled", 1)
    assert info.errors[0].message == "no such user\\x00"


async def test_work_that_is_returned_in_the_wrong_form_fails_and_is_not_lost(app):
    other = NewJob.named("other")
    slips = [
        (lambda: other, "return Next(job)"),
        (lambda: [other, other], "return Next(*jobs)"),
        (lambda: (Next(other), "done"), "Next inside a tuple"),
        (lambda: Next(result=[other]), "return Next(*jobs)"),
        (lambda: Batch([other]), "return Grow("),
        (lambda: map(print, "later"), "return list(...)"),
        (lambda: Snooze, "return Snooze(...)"),
        (lambda: Cancel, "return Cancel(...)"),
        (lambda: app.enqueue(other), "App.enqueue(...) was never awaited"),
    ]

    @app.worker(max_attempts=1)
    async def forgetful(job: Job, slip: int):
        return slips[slip][0]()

    async with app.running():
        for slip, (_, advice) in enumerate(slips):
            info = await app.jobs.wait((await forgetful.enqueue(slip)).id, 60)
            assert info.state == "discarded", advice
            assert advice in info.errors[0].message


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


async def test_no_bad_job_among_a_hundred_stops_the_rest(make_app, sql):
    app = make_app(queues={"default": 100})
    loop = []
    loop.append(loop)
    unstorable = {"nan": float("nan"), "object": object(), "loop": loop, "big": "x" * 2**25}
    results = {"nul": "\0", "surrogate": "\ud800", **unstorable}
    errors = {
        "odd error": ValueError("\0\ud800"),
        "huge error": ValueError("x" * 50_000_000),
        "unprintable": Unprintable(),
    }

    @app.worker(max_attempts=2, backoff=at_once)
    async def mixed(job: Job, case: str):
        if case == "deleted":
            sql("delete from live_jobs where id = %s", job.id)
        if case in errors:
            raise errors[case]
        return results.get(case)

    cases = [*results, *errors, *map(str, range(89))]
    jobs = {case: mixed.new(case) for case in cases}
    jobs["outdated"] = NewJob.named("mixed", {"old": 1}, max_attempts=1)
    await mixed.enqueue("deleted")
    refs = dict(zip(jobs, await app.enqueue_many(jobs.values()), strict=True))
    async with app.running():
        await until(lambda: not sql("select from live_jobs"), 60)
        info = {case: await app.jobs.get(ref.id) for case, ref in refs.items()}

    assert sql.states() == {"completed": 95, "discarded": 4}
    assert (info["nul"].result, info["surrogate"].result) == ("\0", "\ud800")
    for case in unstorable:
        assert (info[case].state, info[case].attempt) == ("completed", 1)
        assert info[case].result_error.type == "ResultNotStored"
    assert info["odd error"].errors[0].message == "\\x00\\ud800"
    huge = info["huge error"].errors[0]
    assert len(huge.message) + len(huge.traceback) < 33_000
    assert "case: Field required" in info["outdated"].errors[0].message
