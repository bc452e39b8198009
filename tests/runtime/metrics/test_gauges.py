from stepwell import Job
from stepwell.runtime.metrics.gauge_reader import GaugeReader
from tests.support.waiting import until


def values(metrics, name, *attributes):
    return {
        tuple(point.attributes[each] for each in attributes): point.value
        for point in metrics.points(f"stepwell.{name}")
    }


async def test_the_leader_alone_reports_the_state_of_the_database(app, sql, metrics):
    @app.worker
    async def known(job: Job): ...

    await app.enqueue_many([known.new().options(delay=600)] * 2)
    sql("select enqueue('unknown', queue => 'other')")
    sql("select enqueue('unknown', queue => 'paused')")
    await app.queues.pause("paused")
    sql("update live_jobs set run_at = now() - interval '1 hour' where queue <> 'default'")
    sql("alter table wakeups set (autovacuum_enabled = false)")
    queue, state = "messaging.destination.name", "stepwell.job.state"
    async with app.running(), app.running():
        depths = await until(lambda: values(metrics, "queue.depth", queue, state))
        assert {key: depth for key, depth in depths.items() if depth} == {
            ("default", "scheduled"): 2,
            ("other", "available"): 1,
            ("paused", "available"): 1,
        }
        assert depths["default", "available"] == 0
        ages = values(metrics, "queue.oldest.age", queue)
        assert ages["default",] == ages["paused",] == 0
        assert ages["other",] >= 3600
        held, unserved = (values(metrics, f"queue.{name}", queue) for name in ("held", "unserved"))
        assert held == {("default",): 0, ("other",): 0, ("paused",): 1}
        assert unserved == {("default",): 0, ("other",): 1, ("paused",): 1}
        assert values(metrics, "table.size", "db.collection.name")["live_jobs",] > 0
        assert values(metrics, "table.autovacuum", "db.collection.name")["wakeups",] == 0
        assert len(values(metrics, "horizon.lag", "stepwell.horizon.holder")) == 4
        assert values(metrics, "history.overdue") == {(): 0}
        assert values(metrics, "connections.used")[()] > 0
        assert values(metrics, "schema.version", "stepwell.layer")["queue",] == sql.value(
            "select max(version) from migrations where layer = 'queue'"
        )
    assert not metrics.points("stepwell.queue.depth")


async def test_without_a_meter_the_database_is_not_asked(app, sql):
    sql("drop table live_jobs cascade")
    assert (
        await GaugeReader(app._core.database, app._core.database.schema, 5, lambda: True).read() > 0
    )
