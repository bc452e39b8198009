import asyncio
import logging

import pytest

from stepwell import ClaimLost, ConfigError, InvalidInput, Job, NewJob, Snooze
from tests.support.waiting import until

AT_ONCE = {"backoff": lambda attempt, error: 0}


async def test_a_checkpoint_survives_retries_snoozes_and_a_replay(app):
    seen = []

    @app.worker(max_attempts=2, **AT_ONCE)
    async def copy(job: Job):
        seen.append(job.checkpoint)
        await job.save_checkpoint({"page": len(seen), "odd": "\0\ud800"})
        assert job.checkpoint["page"] == len(seen)
        if len(seen) == 2:
            return Snooze(0)
        return 1 // (len(seen) == 4)

    async with app.running():
        ref = await copy.enqueue()
        assert (await app.jobs.wait(ref.id, timeout=30)).state == "discarded"
        await app.jobs.retry(ref.id)
        assert (await app.jobs.wait(ref.id, timeout=30)).state == "completed"
    assert seen == [None, *({"page": page, "odd": "\0\ud800"} for page in (1, 2, 3))]


async def test_progress_is_visible_while_a_plain_worker_runs(app):
    @app.worker(tags=["import"], meta={"by": "ops"})
    def load(job: Job) -> list:
        job.save_checkpoint_sync(40)
        job.set_progress_sync({"done": 40, "of": 100})
        info = app.jobs.get_sync(job.id)
        with pytest.raises(InvalidInput, match="past the limit"):
            job.set_progress_sync("x" * 2**17)
        return [info.state, info.progress, job.tags, job.meta, job.args, job.due_at]

    async with app.running():
        info = await app.jobs.wait((await load.enqueue()).id, timeout=30)
    assert info.result == ["executing", info.progress, ["import"], {"by": "ops"}, {}, None]
    assert (info.progress, info.meta) == ({"done": 40, "of": 100}, {"by": "ops"})


async def test_a_blocking_twin_is_refused_on_the_loop_that_it_would_wait_for(app):
    async def fetch():
        return 1

    @app.worker(max_attempts=1)
    async def hasty(job: Job) -> None:
        for name, call in {
            "set_progress": lambda: job.set_progress_sync(1),
            "transaction": job.transaction_sync,
            "fetch": lambda: job.block_on(fetch()),  # As a step's `complete_sync` does.
        }.items():
            with pytest.raises(InvalidInput, match=rf"await {name}\(\) instead"):
                call()

    async with app.running():
        assert (await app.jobs.wait((await hasty.enqueue()).id, timeout=30)).errors == []


async def test_an_attempt_that_lost_its_claim_saves_nothing(make_app, sql, other_leader):
    app = make_app(poll=10)
    errors = []

    @app.worker
    async def copy(job: Job) -> None:
        await job.save_checkpoint("held")
        await asyncio.shield(save_late(job))  # The node may notice the loss, and interrupt.

    async def save_late(job):
        sql("update live_jobs set node = 0, token = 1")
        for save in (job.save_checkpoint, job.set_progress, job.set_meta):
            with pytest.raises(ClaimLost) as error:
                await save({"lost": True})
            errors.append(error)

    async with app.running():
        await copy.enqueue()
        await until(lambda: len(errors) == 3)
    assert sql("select checkpoint, progress, meta from live_jobs") == [("held", None, None)]


async def test_a_renamed_worker_runs_the_jobs_of_its_old_names(app):
    @app.worker(aliases=["send_mail", "mail"])
    async def deliver(job: Job, to: int) -> str:
        return f"{job.worker} {to}"

    refs = await app.enqueue_many([NewJob.named("send_mail", {"to": 1}), deliver.new(2)])
    async with app.running():
        results = [(await app.jobs.wait(ref.id, timeout=30)).result for ref in refs]
    assert results == ["send_mail 1", "deliver 2"]
    with pytest.raises(ConfigError, match='already a worker named "mail"'):
        app.worker(name="other", aliases=["mail"])(lambda job: None)
    assert "other" not in app._core.registry


async def test_log_records_carry_the_job_and_trace_ids(app, caplog, spans):
    log = logging.getLogger("shop")

    @app.worker(queue="mail")
    def plain(job: Job) -> None:
        log.warning("inside", extra={"job_id": "the user's own"})

    async with app.running():
        ref = await plain.enqueue()
        await app.jobs.wait(ref.id, timeout=30)
        await asyncio.to_thread(log.warning, "outside")

    inside, outside = [record for record in caplog.records if record.name == "shop"]
    (span,) = spans.named("process")
    assert (inside.stepwell_job_id, inside.stepwell_attempt) == (ref.id, 1)
    assert (inside.stepwell_worker, inside.stepwell_queue) == ("plain", "mail")
    assert int(inside.stepwell_trace_id, 16) == span.context.trace_id
    assert int(inside.stepwell_span_id, 16) == span.context.span_id
    assert (outside.stepwell_job_id, outside.stepwell_trace_id) == (None, None)


async def test_meta_that_a_job_sets_is_seen_by_readers_and_after_a_replay(app):
    @app.worker(max_attempts=1, meta={"runs": 0})
    def count(job: Job) -> float:
        job.set_meta_sync({"runs": job.meta["runs"] + 1})
        for wrong in ([1], {"long": "x" * 2**14}):
            with pytest.raises(InvalidInput, match="meta"):
                job.set_meta_sync(wrong)
        return 1 / (job.meta["runs"] - 1)

    async with app.running():
        ref = await count.enqueue()
        assert (await app.jobs.wait(ref.id, timeout=30)).meta == {"runs": 1}
        await app.jobs.retry(ref.id)
        info = await app.jobs.wait(ref.id, timeout=30)
    assert (info.result, info.meta) == (1, {"runs": 2})
