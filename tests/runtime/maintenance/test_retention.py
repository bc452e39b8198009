import pytest

from stepwell import Cancel, InvalidInput, Job, Next, NotFound, Retention
from stepwell.queue.storage import prune
from tests.support.waiting import until

KEPT = "select queue, state, extract(epoch from expires_at - finished_at) from finished_jobs"
WIDTHS = (
    "select extract(epoch from ends_at - starts_at), count(*) from history_partitions group by 1"
)


async def settle_partitions(app, retention):
    await app._core.database.run(prune.set_retention(retention))
    for step in (prune.drop_partition, prune.attach_partition):
        while await app._core.database.run(step()):
            pass


async def test_a_queue_overrides_only_the_states_that_it_names(make_app, sql):
    retention = Retention(cancelled=500, queues={"our mail": Retention(completed=90)})
    app = make_app(retention=retention, queues={"our mail": 1})

    @app.worker
    async def work(job: Job, give_up: bool):
        return Cancel("no") if give_up else None

    await app.enqueue_many(
        work.new(give_up=give_up).options(queue=queue)
        for queue in ("default", "our mail")
        for give_up in (False, True)
    )
    async with app.running():
        await until(lambda: len(sql(KEPT)) == 4)
    assert sorted(sql(KEPT)) == [
        ("default", "cancelled", 500),
        ("default", "completed", 3600),
        ("our mail", "cancelled", 500),
        ("our mail", "completed", 90),
    ]


async def test_an_exception_that_is_no_longer_declared_is_lifted(app, sql):
    for retention in (Retention(queues={"mail": Retention(completed=0)}), Retention()):
        await app._core.database.run(prune.set_retention(retention))
    assert sql.column("select scope from retention order by 1") == [
        "cancelled",
        "completed",
        "discarded",
    ]


@pytest.mark.parametrize(
    "retention", [Retention(completed=0), Retention(queues={"default": Retention(completed=0)})]
)
async def test_jobs_without_history_still_free_keys_and_joins(make_app, sql, retention):
    app = make_app(retention=retention)

    @app.worker
    async def part(job: Job): ...

    @app.worker
    async def last(job: Job):
        return Cancel("kept")

    @app.worker
    async def first(job: Job):
        return Next(part.new(), part.new(), then=last.new())

    refs = await app.enqueue_many([first.new(), part.new().options(unique="once")])
    async with app.running():
        for ref in refs:
            with pytest.raises(NotFound, match="kept no history"):
                await app.jobs.wait(ref.id, 30)
        await until(lambda: not sql("select from live_jobs"))
    assert sql("select worker, state from jobs") == [("last", "cancelled")]
    assert not sql("select from unique_keys")


async def test_partitions_follow_the_shortest_retention_and_stay_few(app, sql):
    await settle_partitions(app, Retention(completed=86_400))
    assert sql(WIDTHS) == [(21_600, 17)]
    short = {"busy": Retention(completed=60), "silent": Retention(completed=0)}
    await settle_partitions(app, Retention(queues=short))
    [(width, count)] = sql(WIDTHS)
    assert width == 15
    assert count < 24
    await settle_partitions(app, Retention(completed=0))
    assert sql(WIDTHS) == []


async def test_a_change_of_retention_drops_no_job_before_its_time(app, sql):
    await settle_partitions(app, Retention(cancelled=3600))
    await app.jobs.cancel(sql.value("select enqueue('work')"))
    await settle_partitions(app, Retention(completed=60))
    assert sql.states() == {"cancelled": 1}
    assert dict(sql(WIDTHS))[900] == 1


@pytest.mark.parametrize(
    "queues",
    [["mail"], {"mail": 60}, {"": Retention()}, {"a": Retention(queues={"b": Retention()})}],
)
def test_malformed_exceptions_are_refused(queues):
    with pytest.raises(InvalidInput, match="queue"):
        Retention(queues=queues)
