"""`job.upstream()` in a `then=` job, on a node."""

from stepwell import Job, KeyUse, Next, Retention, Workflow
from stepwell.queue.encryption import envelope
from tests.runtime.client.secrets_kept import (
    CARD,
    NEW,
    NEW_ID,
    OLD,
    OLD_ID,
    TELLTALE,
    echoing,
    everything_stored,
)
from tests.support.waiting import until


async def test_then_reads_its_own_jobs_though_a_workflows_job_returned_it(make_app, sql):
    app = make_app(retention=Retention(completed=0))
    seen = []

    @app.worker(max_attempts=1)
    async def invert(job: Job, n: int):
        return 1 / n if n >= 0 else float("nan")

    @app.worker
    def merge(job: Job):
        seen.extend(job.upstream_sync())

    @app.worker
    async def fork(job: Job):
        return Next(*map(invert.new, [4, 0, -1, 2]), then=merge.new())

    flow = Workflow("w")
    flow.add("before", invert.new(1))
    flow.add("fork", fork.new(), after="before")
    await app.workflows.enqueue(flow)
    async with app.running():
        await until(lambda: seen)
    quarter, bad, lost, half = seen
    assert (quarter.result, half.result, half.worker, half.name) == (0.25, 0.5, invert.name, None)
    assert (bad.state, bad.result, bad.result_error) == ("discarded", None, None)
    assert (lost.state, lost.result_error.type) == ("completed", "ResultNotStored")

    async with app.running():
        await until(lambda: not sql("select from join_results union all select from ended_joins"))


async def test_a_kept_result_is_hidden_and_follows_a_rotation(make_app, sql):
    old, rotated, final = (
        make_app(encryption_keys=keys, retention=Retention(completed=0))
        for keys in ([OLD], [NEW, OLD], [NEW])
    )
    echo, seen = echoing(old), {}

    async def read(job: Job):
        (seen[job.worker],) = [each.result for each in await job.upstream()]

    readers = {
        "cleared": rotated.worker(name="cleared", encrypted=True)(read),
        "uncleared": rotated.worker(name="uncleared")(read),
    }
    final.worker(name="cleared", encrypted=True)(read)
    final.worker(name="uncleared")(read)

    @old.worker
    async def fork(job: Job, reader: str):
        return Next(echo.new(CARD), then=readers[reader].new())

    await old.enqueue_many(map(fork.new, readers))
    async with old.running():
        await until(lambda: sql.column("select state from join_results") == ["completed"] * 2)
    assert (await rotated.encryption.usage())[1].ended == 2
    await rotated.encryption.reencrypt()
    assert (await rotated.encryption.usage())[1] == KeyUse(OLD_ID, 2, 0, 0, 0)
    assert TELLTALE not in everything_stored(sql)

    async with final.running():
        await until(lambda: len(seen) == 2)
    assert seen["cleared"] == CARD
    assert envelope.is_encrypted(seen["uncleared"])
    assert NEW_ID in str(seen["uncleared"])
