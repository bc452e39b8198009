"""PostgreSQL stops or crashes under a node."""

import pytest

from tests.support.postgres import private_cluster, stop_under_clients
from tests.support.waiting import until


@pytest.fixture(scope="module")
def cluster():
    with private_cluster() as cluster:
        yield cluster


@pytest.fixture
def url(cluster):
    return cluster.start()


@pytest.fixture(autouse=True)
def _started_afterwards(cluster, schema):
    yield
    cluster.start()


async def stop(cluster, sql, mode="fast"):
    sql.close()
    await stop_under_clients(cluster, mode)


@pytest.mark.parametrize("mode", ["fast", "immediate"])
@pytest.mark.slow
async def test_outcomes_that_meet_a_restart_are_recorded_once(fleet, cluster, sql, mode):
    jobs = fleet.enqueue("gated", 20)
    async with fleet.running(queues={"default": 20}, polling=False):
        await until(lambda: len(fleet.board.notes("started")) == 20)
        await stop(cluster, sql, mode)
        fleet.board.open()
        await until(lambda: len(fleet.board.notes("returned")) == 20)
        cluster.start()
        await until(lambda: sql.states() == {"completed": 40})
        fleet.enqueue("gated_plain")  # Only a notification tells of it.
        await until(lambda: sql.states() == {"completed": 41})

    assert sorted(fleet.board.notes("started"))[:-1] == jobs
    assert sorted(sql.column("select result from jobs where worker = 'echo'")) == jobs


@pytest.mark.parametrize("worker", ["writes", "writes_plain"])
async def test_a_restart_fails_no_job_that_holds_or_awaits_a_transaction(
    fleet, cluster, sql, worker
):
    jobs = fleet.enqueue(worker, 4)
    async with fleet.running(transaction_pool=2):
        await until(lambda: len(fleet.board.notes("wrote")) == 2)
        await stop(cluster, sql)
        fleet.board.open()
        cluster.start()
        await until(lambda: sql.states() == {"completed": 4})

    assert sql.column("select job from written order by job") == jobs
    assert sql.column("select attempt from jobs order by attempt") == [1, 1, 2, 2]


@pytest.mark.parametrize("worker", ["writes", "writes_plain"])
async def test_a_transaction_asked_for_in_an_outage_waits_it_out(
    fleet, cluster, sql, worker, caplog
):
    (job,) = fleet.enqueue(worker, holding=False)
    fleet.board.open()
    async with fleet.running():
        await until(lambda: fleet.board.notes("started"))
        await stop(cluster, sql)
        fleet.board.open("begin")
        await until(lambda: "transaction is waiting" in caplog.text)
        cluster.start()
        await until(lambda: sql.states() == {"completed": 1})

    assert sql("select * from written") == [(job, 1)]


@pytest.mark.slow
async def test_after_a_restart_even_a_new_node_gives_the_others_one_lease(fleet, cluster, sql):
    sql(
        "insert into nodes (id, name, queues, workers, lease, expires_at)"
        " values (1, 'slow to return', '{}', '{}', '3 s', now())"
    )
    await stop(cluster, sql)
    cluster.start()

    async with fleet.running(lease=1):
        await until(lambda: not sql("select from nodes where id = 1"))
        assert sql.value("select now() > pg_postmaster_start_time() + '3 s'")


@pytest.mark.slow
async def test_a_node_stops_with_the_database_gone_and_its_job_is_rescued(fleet, cluster, sql):
    node = fleet.process(lease=1)
    fleet.enqueue("hangs_once")
    await until(lambda: sql.states() == {"executing": 1})
    await stop(cluster, sql)

    node.terminate()
    assert node.wait() == 0
    assert "Traceback" not in node.log

    cluster.start()
    async with fleet.running():
        await until(lambda: sql.states() == {"completed": 1})
