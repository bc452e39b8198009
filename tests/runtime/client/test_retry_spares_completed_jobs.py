from stepwell import Job


async def test_a_retry_by_filter_repeats_completed_work_only_on_request(app, sql):
    @app.worker(max_attempts=1)
    async def charge(job: Job, fails: bool) -> None:
        assert not fails

    refs = await app.enqueue_many([charge.new(False), charge.new(False), charge.new(True)])
    async with app.running():
        for ref in refs:
            await app.jobs.wait(ref.id, 30)

    assert await app.jobs.retry_many(worker="charge") == 1
    assert sql.states() == {"completed": 2, "available": 1}
    assert await app.jobs.retry_many(ids=[refs[0].id]) == 1
    assert await app.jobs.retry_many(state="completed") == 1
