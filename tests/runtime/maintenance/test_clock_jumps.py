"""A real server whose clock jumps, through libfaketime. The machine's clock is not touched."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pytest

from stepwell import Job, Next, Queue, Rate, Snooze, Unique, Wait
from stepwell.agents import Agent
from stepwell.testing import ScriptedModel
from tests.support.postgres import private_cluster
from tests.support.waiting import until

pytestmark = pytest.mark.slow
QUICK = {"lease": 1, "poll": 0.1, "grace": 0}


@pytest.fixture
def clock():
    """Sets the server's clock to an offset, such as "+1d"."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)

        def set_to(offset):
            (new := Path(folder, "new")).write_text(f"{offset}\n")
            new.chmod(0o644)
            return new.replace(Path(folder, "clock"))

        yield set_to


@pytest.fixture
def url(clock, monkeypatch, request):
    library = next(Path("/usr/lib").glob("**/faketime/libfaketime.so.1"), None)
    if library is None:
        pytest.skip("needs libfaketime")
    with monkeypatch.context() as patch:
        patch.setenv("LD_PRELOAD", str(library))
        patch.setenv("FAKETIME_TIMESTAMP_FILE", str(clock(getattr(request, "param", "+0"))))
        patch.setenv("FAKETIME_NO_CACHE", "1")
        patch.setenv("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        with private_cluster(fsync="off") as cluster:
            patch.undo()
            yield cluster.url


@pytest.mark.parametrize("url", ["+0", "+1d"], indirect=True, ids=["jumps", "starts ahead"])
async def test_a_node_that_died_meanwhile_is_rescued_and_cron_goes_on(make_app, fleet, sql, clock):
    app, ticks = make_app(**QUICK), []

    @app.worker
    async def tick(job: Job):
        ticks.append(job.due_at)

    app.cron("* * * * * *", tick.new())
    victim = fleet.process()
    fleet.enqueue("hangs_once")
    await until(lambda: sql.states() == {"executing": 1} and sql("select from leader"))
    async with app.running() as node:
        await until(lambda: ticks)
        clock("+1d")
        await until(lambda: (ticks[-1] - datetime.now(UTC)).total_seconds() > 3600)
        await until(lambda: sql.value("select bool_and(is_beating(nodes)) from nodes"))
        victim.kill()
        clock("+0")
        await until(lambda: ticks[-1] <= datetime.now(UTC))
        await until(lambda: sql("select from live_jobs where rescues = 1 and token is null"))
        assert node.is_leader
    assert len(ticks) == len(set(ticks))


async def test_whatever_was_put_off_meanwhile_happens_after_its_own_delay(make_app, sql, clock):
    app = make_app(**QUICK, queues={"slow": Queue(rate=Rate(1, per=2)), "paused": Queue()})
    seen = set()

    @app.worker(backoff=lambda attempt, error: 2)
    async def work(job: Job, how: str = "plain"):
        first = job.id not in seen
        seen.add(job.id)
        if first and how == "retry":
            raise ConnectionError
        if first and how == "snooze":
            return Snooze(2)
        if how == "join":
            return Next(work.new(), then=work.new().options(queue="paused"))
        if how in ("sent", "never"):
            signal = await job.signal(how, timeout=2 if how == "never" else 3 * 86_400)
            return signal if isinstance(signal, Wait) else None
        return None

    debounced = work.new().options(unique=Unique("d", on_conflict="debounce"), delay=2)
    periodic = work.new().options(unique=Unique("p", period=2))
    await app.queues.pause("paused")
    async with app.running():
        old = await work.enqueue()
        await app.jobs.wait(old.id, 30)
        retried = await app.enqueue(work.new().options(queue="paused"))
        await app.jobs.cancel(retried.id)
        await app.enqueue_many([debounced, work.new("sent").options(queue="slow")])
        await until(lambda: sql.states().get("waiting"))
        await app.queues.pause("slow")
        clock("+1d")
        await app.signals.send("sent")
        await app.jobs.retry(retried.id)
        refs = await app.enqueue_many(
            [periodic, *map(work.new, ("retry", "snooze", "join", "never"))]
        )
        await app.enqueue_many([debounced, debounced, work.new().options(delay=2)])
        await until(lambda: seen >= {ref.id for ref in refs})
        await until(lambda: sql("select from jobs where parent_id > 0 and state = 'completed'"))
        clock("+0")
        for queue in ("paused", "slow"):
            await app.queues.resume(queue)
        await until(lambda: not sql("select from live_jobs"))

        async def key_is_free():
            return not (await app.enqueue(periodic)).duplicate

        await until(key_is_free)
        assert (await app.jobs.get(old.id)).state == "completed"


async def test_a_clock_that_is_briefly_wrong_deletes_nothing_and_hastens_nothing(
    make_app, sql, clock
):
    app = make_app(**QUICK)
    agent = Agent(app, "shop", model=ScriptedModel(lambda messages: "Hello"), retention=86_400)

    @app.worker
    async def work(job: Job): ...

    async def leads_for(seconds):
        start = sql.value("select now()")
        query = "select from leader where expires_at - %s between %s * interval '1 s' and '1 hour'"
        await until(lambda: sql(query, start, seconds))

    async with app.running():
        await (await agent.start("Hi")).result(30)
        done = await work.enqueue()
        await app.jobs.wait(done.id, 30)
        await until(lambda: sql("select from history_partitions"))  # The first pass is over.
        clock("+400d")
        await leads_for(7)  # The pruner passes every 5 s.
        await until(lambda: sql("select from finished_jobs where worker = 'shop.prune'"))
        clock("+0")
        later = await app.enqueue(work.new().options(delay=600))
        run_at = sql.value("select run_at from live_jobs where id = %s", later.id)
        clock("-1d")
        await leads_for(3)
        clock("+0")
        assert (await app.jobs.get(done.id)).state == "completed"
        assert sql.value("select run_at from live_jobs where id = %s", later.id) == run_at
        assert sql.value("select count(*) from conversations") == 1
