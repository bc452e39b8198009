import threading

import pytest

from stepwell import HaltedSequence, InvalidInput, Job, Next
from tests.support.hand import work
from tests.support.waiting import until


@pytest.fixture
def seen():
    return []


@pytest.fixture
def step(app, seen):
    @app.worker(sequence="k", max_attempts=2, backoff=lambda attempt, error: 0)
    async def step(job: Job, name: str, fails: int = 0):
        seen.append(name)
        if job.attempt <= fails:
            raise ValueError

    return step


async def drained(sql):
    await until(lambda: not sql("select from live_jobs"))


async def test_order_outranks_priority_and_a_failing_job_keeps_its_turn(app, sql, step, seen):
    await app.enqueue(step.new("a", fails=1).options(priority=9))
    await app.enqueue_many([step.new("b", fails=2), step.new("c").options(priority=0)])
    assert sql.states() == {"available": 1, "waiting": 2}
    async with app.running():
        await drained(sql)
    assert seen == ["a", "a", "b", "b", "c"]


async def test_a_delayed_job_holds_up_its_own_sequence_alone(app, sql, step, seen):
    late, _, free = await app.enqueue_many(
        [step.new("a").options(delay=3600), step.new("b"), step.new("c").options(sequence="other")]
    )
    async with app.running():
        await app.jobs.wait(free.id, timeout=30)
        assert sql.states() == {"scheduled": 1, "waiting": 1, "completed": 1}
        await app.jobs.cancel(late.id)
        await drained(sql)
    assert seen == ["c", "b"]


@pytest.mark.parametrize("remedy", ["retry", "resume", "delete"])
async def test_a_halted_sequence_waits_for_an_operator(app, sql, step, seen, remedy):
    bad = await app.enqueue(step.new("a", fails=2).options(sequence_failure="halt"))
    await step.enqueue("b")
    assert not await app.sequences.resume("k")
    async with app.running():
        await app.jobs.wait(bad.id, timeout=30)
        await step.enqueue("c")
        assert await app.sequences.halted() == [HaltedSequence("k", bad.id, 2)]
        assert sql.states() == {"discarded": 1, "waiting": 2}
        if remedy == "resume":
            assert await app.sequences.resume("k")
        else:
            await getattr(app.jobs, remedy)(bad.id)
        await drained(sql)
    assert seen == ["a"] * (3 if remedy == "retry" else 2) + ["b", "c"]
    assert await app.sequences.halted() == []


@pytest.mark.parametrize("how", ["cancel", "delete"])
async def test_a_cancelled_job_keeps_its_turn_until_its_worker_returns(app, sql, step, seen, how):
    may_return, running = threading.Event(), []

    @app.worker(sequence="k")
    def stubborn(job: Job):
        running.append(job)
        may_return.wait(30)
        seen.append("stubborn")

    first, second = await app.enqueue_many([stubborn.new(), step.new("next")])
    async with app.running():
        await until(lambda: running)
        await getattr(app.jobs, how)(first.id)
        await until(lambda: running[0].interrupted)
        bystander = await app.enqueue(step.new("bystander").options(sequence=None))
        await app.jobs.wait(bystander.id, timeout=30)
        state = (await app.jobs.get(second.id)).state
        may_return.set()
        await drained(sql)
    assert (state, seen) == ("waiting", ["bystander", "stubborn", "next"])


async def test_a_successor_joins_the_back_and_a_duplicate_takes_no_place(app, sql, step, seen):
    @app.worker(sequence="k")
    async def first(job: Job):
        return Next(step.new("c"))

    once = step.new("b").options(unique=True)
    await app.enqueue_many([first.new(), once, once])
    async with app.running():
        await drained(sql)
    assert seen == ["b", "c"]
    assert sql("select key from sequences union all select key from turns") == []


def test_bad_options_are_refused():
    with pytest.raises(InvalidInput, match="sequence"):
        work(sequence="")
    with pytest.raises(InvalidInput, match="sequence_failure"):
        work(sequence="k", sequence_failure="stop")
    with pytest.raises(InvalidInput, match="then= cannot be in a sequence"):
        Next(work(), then=work(sequence="k"))
