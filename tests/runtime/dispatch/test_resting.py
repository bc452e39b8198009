"""A queue with nothing to do takes no part in exchanges, and misses no work for it."""

import pytest

from stepwell import Job, Queue
from stepwell.runtime.dispatch import dispatcher, producers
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


@pytest.mark.usefixtures("no_sweep")
@pytest.mark.parametrize("notify", [True, False])
async def test_only_the_queues_with_work_take_part(make_app, sql, exchanges, notify):
    queues = dict.fromkeys(QUEUES, 1) | {"q1": Queue(global_limit=1)}
    app = make_app(queues=queues, poll=0.05, notify=notify)

    @app.worker(name="work")
    async def work(job: Job):
        await job.transaction()  # Its commit tells the node that any queue may have jobs.

    async def all_rest():
        await until(lambda: exchanges and not exchanges[-1])

    async with app.running():
        await all_rest()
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
        await all_rest()
        assert set().union(*exchanges) == set(QUEUES[:5])

        sql("select enqueue('work', queue => 'q5'); update live_jobs set rescues = 2")  # A suspect.
        await until(lambda: sql.states() == {"completed": 8})
