"""A result that cannot be stored completes its job, and raises when it is read."""

import pickle
from dataclasses import dataclass

import pytest

from stepwell import Job, Member, Next, ResultNotStored, Workflow
from stepwell.queue.encryption.keyring import new_key

NAN = float("nan")


async def test_only_reading_the_result_raises(app):
    @app.worker
    async def measure(job: Job):
        return Next(result={"mean": NAN}) if job.attempt == 1 else None

    ref = await measure.enqueue()
    async with app.running():
        waited = await app.jobs.wait(ref.id, 30)
        got, [listed] = await app.jobs.get(ref.id), await app.jobs.list()
        assert waited == got == listed == pickle.loads(pickle.dumps(got))
        for info in (waited, got, listed):
            assert (info.state, info.attempt) == ("completed", 1)
            assert "Out of range float" in repr(info)
            assert info.to_json()["result"] is None
            with pytest.raises(ResultNotStored, match=rf"job {ref.id} .* Out of range float"):
                _ = info.result

        await app.jobs.retry(ref.id)
        again = await app.jobs.wait(ref.id, 30)
    assert (again.result, again.result_error, len(again.errors)) == (None, None, 1)


@pytest.mark.parametrize("encrypted", [False, True])
async def test_a_job_that_reads_it_upstream_is_discarded_at_once(make_app, encrypted):
    app = make_app(encryption_keys=[new_key()])

    @app.worker(encrypted=encrypted)
    async def measure(job: Job):
        return NAN

    @app.worker(encrypted=encrypted)
    async def report(job: Job, how: str):
        [measured] = await job.upstream()
        if how == "checks":
            return [measured.state, measured.result_error.message, "Upstream(" in repr(measured)]
        return measured.result if how == "upstream" else await job.result_of("measure")

    flow = Workflow("report")
    flow.add("measure", measure.new())
    for how in ("checks", "upstream", "result_of"):
        flow.add(how, report.new(how), after="measure")
    async with app.running():
        await app.workflows.wait((await app.workflows.enqueue(flow)).id, 30)
    *readers, checks, measured = map(app.encryption.decrypt, await app.jobs.list())

    cause = measured.result_error.message
    assert "Out of range float" in cause
    assert checks.result == ["completed", cause, True]
    for reader in readers:
        [error] = reader.errors
        assert (reader.state, error.type, reader.result) == ("discarded", "ResultNotStored", None)
        assert cause in error.message


async def test_it_spares_the_other_jobs_of_its_chunk(app):
    @dataclass
    class Sample:
        value: str

    @app.chunk_worker(Sample, size=2, wait=30)
    async def parse(jobs: list[Member[Sample]]):
        return [float(job.item.value) for job in jobs]

    refs = await app.enqueue_many([parse.new("nan"), parse.new("1.5")])
    async with app.running():
        lost, kept = [await app.jobs.wait(ref.id, 30) for ref in refs]
    assert (lost.state, lost.result_error.type, kept.result) == (
        "completed",
        "ResultNotStored",
        1.5,
    )
