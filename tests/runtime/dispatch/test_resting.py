"""A queue with nothing to do takes no part in exchanges, and misses no work for it."""

import asyncio

import pytest

from stepwell import Job, Queue, Rate
from stepwell.runtime.dispatch import dispatcher, producers, sweeper
from tests.support.waiting import until

QUEUES = [f"q{n}" for n in range(400)]


@pytest.fixture
def exchanges(monkeypatch):
    """The queues of each exchange. No queue gets a turn, which would hide a fault."""
    seen, build = [], dispatcher.exchange

    def record(**request):
        seen.append(set(request["queues"]))
        return build(**request)

    monkeypatch.setattr(dispatcher, "exchange", record)
    monkeypatch.setattr(producers, "cycle", lambda _: iter(()))
    monkeypatch.setattr(producers, "_IN_TURN", 1)
    return seen


async def all_rest(exchanges):
    await until(lambda: exchanges and not exchanges[-1])


@pytest.fixture
def app(make_app):
    app = make_app(queues=dict.fromkeys(QUEUES, 1), poll=0.05)
    app.worker(name="work")(lambda job: None)
    return app


@pytest.mark.usefixtures("no_sweep")
@pytest.mark.parametrize("notify", [True, False])
async def test_only_the_queues_with_work_take_part(make_app, sql, exchanges, notify):
    queues = dict.fromkeys(QUEUES, 1) | {"q1": Queue(global_limit=1)}
    app = make_app(queues=queues, poll=0.05, notify=notify)

    @app.worker(name="work")
    async def work(job: Job):
        await job.transaction()  # Its commit tells the node that any queue may have jobs.

    async with app.running():
        await all_rest(exchanges)
        exchanges.clear()
        await app.queues.pause("q4")
        sql("""
            select enqueue('work', queue => 'q0');
            select enqueue('work', queue => 'q1') from generate_series(1, 3);
            select enqueue('work', queue => 'q2', partition => 'tenant');
            select enqueue('work', queue => 'q3', at => now() + '0.5 s');
            select enqueue('work', queue => 'q4');
        """)
        await until(lambda: sql.states().get("completed") == 6)
        assert sql("select queue, attempt from live_jobs") == [("q4", 0)]
        await app.queues.resume("q4")
        await until(lambda: sql.states() == {"completed": 7})
        await all_rest(exchanges)
        assert set().union(*exchanges) == set(QUEUES[:5])

        sql("select enqueue('work', queue => 'q5'); update live_jobs set rescues = 2")  # A suspect.
        await until(lambda: sql.states() == {"completed": 8})


async def test_a_job_that_waits_for_its_partitions_rate_runs_once_that_is_lifted(
    app, sql, exchanges
):
    await app.queues.set_limits("q0", partition_rate=Rate(1, per=3600))
    sql("select enqueue('work', queue => 'q0', partition => 'a') from generate_series(1, 2)")
    async with app.running():
        await until(lambda: sql.states().get("completed") == 1)
        exchanges.clear()
        await until(lambda: len(exchanges) > 4)
        await app.queues.reset_limits("q0")
        await until(lambda: sql.states() == {"completed": 2})


async def test_a_suspect_that_a_limit_holds_back_is_asked_for_again(app, sql, exchanges):
    await app.queues.set_limits("q0", partition_rate=Rate(1, per=0.5))
    sql("select enqueue('work', queue => 'q0', partition => 'a') from generate_series(1, 2)")
    sql("update live_jobs set rescues = 2")
    async with app.running():
        await until(lambda: sql.states() == {"completed": 2})


async def test_a_full_sweep_ends_a_rest_for_a_job_that_has_no_wake_up(
    app, sql, exchanges, monkeypatch
):
    monkeypatch.setattr(sweeper, "_POLLS_BETWEEN_FULL_SWEEPS", 0)
    monkeypatch.setattr(sweeper.CostlyScan, "pause", 0)
    sql("select enqueue('work', queue => 'q0', at => now() + '1 day')")
    async with app.running():
        await all_rest(exchanges)
        sql("update live_jobs set run_at = now()")
        await until(lambda: sql.states() == {"completed": 1})


async def test_a_suspect_runs_once_the_node_gains_its_worker(app, sql, exchanges):
    sql("select enqueue('late', queue => 'q0')")
    sql("update live_jobs set rescues = 2, unresolved = null")
    async with app.running():
        await all_rest(exchanges)
        app.worker(name="late")(lambda job: None)
        await until(lambda: sql.states() == {"completed": 1})


async def test_a_limit_that_is_set_as_a_long_job_ends_gets_its_slot_back(app, sql, exchanges):
    may_end = asyncio.Event()

    @app.worker(queue="q0")
    async def long(job: Job):
        await may_end.wait()

    def slots_taken():
        return sql.value("select running_in(read_tally('shares q0'))").get("", 0)

    async with app.running():
        await long.enqueue()
        await until(lambda: sql.states() == {"executing": 1})
        exchanges.clear()
        await until(lambda: len(exchanges) > 4)
        with sql.connect() as operator:
            operator.execute("""select override_limits('q0', '{"global_limit": 1}', true)""")
            may_end.set()
            # The limit, which has counted the job, commits before the node can poll twice.
            while sql.states() != {"completed": 1}:
                await asyncio.sleep(0)
        await until(lambda: slots_taken() == 0)
