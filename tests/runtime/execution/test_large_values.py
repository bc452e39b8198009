"""A large value costs only its own job, and only where it is used."""

import asyncio
import pickle
import random
import time
import tracemalloc
from contextlib import contextmanager, nullcontext

import pytest

from stepwell import Batch, Job, NewJob, NotFound
from stepwell.runtime.connections.encoding_pace import time_to_encode
from stepwell.runtime.connections.large_statements import LargeStatements
from tests.support.waiting import until

BLOB = random.Random(1).randbytes(2**18).hex()

# Holds up every commit that writes a large job's row, for as long as the test holds the lock.
HOLD_UP_LARGE = """
create function hold_up() returns trigger language plpgsql set lock_timeout = 0 as $$
begin
    perform pg_advisory_xact_lock_shared(7);
    return new;
end $$;
create trigger hold_up before insert on finished_jobs
for each row when (new.queue = 'large') execute function hold_up()
"""
HELD_UP = "select count(*) from pg_locks where locktype = 'advisory' and objid = 7 and not granted"


@contextmanager
def allocating_less_than(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("place", ["args", "checkpoint", "result"])
async def test_small_jobs_go_on_while_large_ones_are_finished(app, sql, place):
    returned = []

    @app.worker(queue="large")
    async def large(job: Job, blob: str):
        if place == "checkpoint":
            await job.save_checkpoint(BLOB)
        returned.append(job.id)
        return BLOB if place == "result" else None

    @app.worker(backoff=lambda *_: 0)
    async def small(job: Job):
        if job.checkpoint is None:  # The next attempt needs one of the node's connections.
            await job.save_checkpoint(1)
            raise ValueError

    sql(HOLD_UP_LARGE)
    await app.enqueue_many([large.new(BLOB if place == "args" else "")] * 4)
    sql("select pg_advisory_lock(7)")
    async with app.running():
        try:
            await until(lambda: returned and sql.value(HELD_UP))
            assert (await app.jobs.wait((await small.enqueue()).id, 20)).state == "completed"
            assert sql.value(HELD_UP) == 1
        finally:
            sql("select pg_advisory_unlock(7)")
        await until(lambda: sql.states() == {"completed": 5})


async def test_a_small_outcome_passes_a_crowd_of_middling_ones(make_app, sql):
    app, everyone = make_app(queues={"default": 21}), asyncio.Barrier(21)

    @app.worker
    async def produce(job: Job, length: int):
        await everyone.wait()
        return BLOB[:length]

    *_, small = await app.enqueue_many([produce.new(200_000)] * 20 + [produce.new(1)])
    async with app.running():
        await until(lambda: sql.states() == {"completed": 21})
    commits = sql.column("select array_agg(id) from jobs group by finished_at order by finished_at")
    assert small.id in commits[0]
    assert max(map(len, commits)) <= 6


async def test_a_dependent_that_is_cancelled_with_a_failed_job_delays_no_other(app, sql):
    @app.worker(max_attempts=1)
    async def step(job: Job, fails: bool, blob: str = ""):
        assert not fails

    sql(HOLD_UP_LARGE)
    dependent = step.new(False, BLOB).options(queue="large")
    await app.workflows.enqueue(Batch([step.new(True)], on_success=dependent))
    sql("select pg_advisory_lock(7)")
    async with app.running():
        try:
            await until(lambda: sql.value(HELD_UP))
            assert (await app.jobs.wait((await step.enqueue(False)).id, 20)).state == "completed"
        finally:
            sql("select pg_advisory_unlock(7)")


async def test_smaller_statements_overtake_larger_ones_and_a_cancelled_one_gives_way():
    statements, order = LargeStatements(pool_size=2), []

    async def run(size):
        async with statements.admit(size):
            order.append(size)

    async with statements.admit(2**20):
        tasks = [asyncio.create_task(run(size)) for size in (2**24, 2**22, 2**16, 2**21, 10)]
        await until(lambda: order)
        tasks.pop(3).cancel()
    await asyncio.gather(*tasks)
    assert order == [10, 2**16, 2**22, 2**24]


async def test_the_event_loop_runs_between_the_encodings_of_large_values():
    events = []

    async def encode(name, value):
        async with time_to_encode(value) or nullcontext():
            time.sleep(0.02)
            events.append(name)
            asyncio.get_running_loop().call_soon(events.append, "other work")

    rows = {"rows": [{"id": n, "name": "x" * 20} for n in range(20_000)]}
    await asyncio.gather(encode("text", BLOB), encode("rows", rows), encode("small", {"id": 1}))
    assert events[:5] == ["text", "small", "other work", "other work", "rows"]


async def test_listing_and_waiting_load_a_large_value_only_when_it_is_read(app):
    @app.worker
    async def echo(job: Job, blob: str, returns: bool):
        return blob if returns else None

    with_result, *others = await app.enqueue_many([echo.new(BLOB, n == 0) for n in range(4)])
    async with app.running():
        waited = await app.jobs.wait(with_result.id, 30)
        for ref in others:
            await app.jobs.wait(ref.id, 30)
    async with app:
        with allocating_less_than(len(BLOB)):
            *_, second, first = await app.jobs.list()
            assert (await app.jobs.wait(second.id)).result is None
            assert await app.jobs.cancel(first.id) is False
            assert "not read yet" in repr(first)
        assert first == await app.jobs.get(first.id) == pickle.loads(pickle.dumps(first))
        assert (first.args["blob"], first.result) == (BLOB, BLOB)

        await app.jobs.delete_many(everything=True)
        assert first.result == waited.result == BLOB
        with pytest.raises(NotFound, match=r"deleted, .* before its large \.args was read"):
            _ = second.args


async def test_upstream_gives_large_and_small_results_in_order(app):
    @app.worker
    async def produce(job: Job, length: int):
        return BLOB[:length]

    @app.worker
    async def collect(job: Job):
        return [len(each.result) for each in await job.upstream()]

    lengths = [1, len(BLOB), 2, 70_000]
    ref = await app.workflows.enqueue(Batch(map(produce.new, lengths), on_success=collect.new()))
    async with app.running():
        await app.workflows.wait(ref.id, 30)
    assert [info.result for info in await app.jobs.list(worker="collect")] == [lengths]


async def test_a_bulk_change_commits_large_jobs_a_few_at_a_time(app, sql):
    await app.enqueue_many([NewJob.named("import", {"blob": BLOB * 6})] * 4)
    assert await app.jobs.cancel_many(worker="import") == 4
    assert sql.column("select count(*) from jobs group by finished_at order by 1") == [1, 3]
