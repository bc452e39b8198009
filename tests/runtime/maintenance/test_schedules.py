"""What `app.schedules` stores and shows, and the jobs that come of it."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from opentelemetry import trace

from stepwell import ConfigError, InvalidInput, Job, KeyUse, NewJob, NotFound, ScheduleInfo
from stepwell.agents import Agent, Conversations
from stepwell.queue.cron import ticks
from stepwell.testing import ScriptedModel
from tests.runtime.client import secrets_kept as kept
from tests.runtime.maintenance.ticker import Ticker, clock, minute, ticker
from tests.support.waiting import until
from tests.support.workers import declare, publish

__all__ = ["clock", "ticker"]

MINUTELY = "* * * * *"
JOB = NewJob.named("digest")
OVERDUE = "update cron_entries set next_at = date_trunc('year', now(), 'UTC')"


async def test_nodes_that_lack_the_worker_fire_each_tick_once_while_it_is_set_again(make_app, sql):
    apps = [make_app(poll=0.1) for _ in range(3)]

    async def set_again_until_two_ticks():
        await apps[0].schedules.set("ann", "* * * * * *", JOB, missed="backfill", backfill=100)
        return sql.value("select count(*) >= 2 from jobs")

    async with apps[0].running(), apps[1].running(), apps[2].running():
        await until(set_again_until_two_ticks)
    fired = sql.column("select due_at from jobs order by due_at")
    assert {later - earlier for earlier, later in pairwise(fired)} == {timedelta(seconds=1)}


async def test_the_job_keeps_its_options_and_exact_arguments(app, ticker, sql):
    @app.worker(queue="mail", partition_by="tenant")
    async def digest(job: Job, tenant: str, keys: dict[str, float], since: datetime, sum: Decimal):
        pass

    since = datetime(2027, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))
    job = digest.new("é", {"zz": 1e300, "a\0": -0.0}, since, Decimal("1.10"))
    job = job.options(priority=2, tags=["t"], meta={"z": 1, "a": 2}, timeout=9, max_attempts=3)
    await app.schedules.set("ann", "0 14 * * *", job, zone="Europe/Paris")
    await ticker.settle(61)
    await app.enqueue(job)
    ticked, enqueued = sql(
        "select due_at, worker, queue, args::text, priority, tags, meta::text, timeout,"
        " max_attempts, partition from live_jobs order by id"
    )
    assert ticked == (minute(60), *enqueued[1:])
    assert await app.schedules.get("ann") == ScheduleInfo(
        *("ann", "0 14 * * *", "Europe/Paris", False, False, "digest", "mail", "é", job.args),
        *("latest", None, 15, minute(60 + 1440), minute(60)),
        *(sql.value("select min(id) from live_jobs"), False, None),
    )


async def test_replacing_loses_and_repeats_no_tick(app, ticker, clock):
    await app.schedules.set("ann", "*/2 * * * *", JOB)
    clock.show(2)
    await app.schedules.set("ann", "*/2 * * * *", JOB.options(priority=1))
    assert await ticker.at(2) == [2]
    await app.schedules.set("ann", "*/2 * * * *", JOB)
    assert await ticker.at(2, 3) == []
    clock.show(4)
    await app.schedules.set("ann", "*/5 * * * *", JOB)  # The tick at 4 is due already.
    assert await ticker.at(4, 5, 6) == [4, 5]
    await app.schedules.set("ann", MINUTELY, JOB)
    assert await ticker.at(6, 7) == [7]


@pytest.mark.parametrize("in_code", [False, True])
async def test_a_pause_outlasts_a_change_and_is_not_made_up(app, make_app, ticker, sql, in_code):
    async def store(app, expression):
        if in_code:
            app.cron(expression, JOB, missed="backfill", backfill=99)
        else:
            await app.schedules.set("digest", expression, JOB, missed="backfill", backfill=99)

    await store(app, "*/2 * * * *")
    assert await ticker.at(0, 2) == [2]
    paused = await app.schedules.pause("digest")
    assert (paused.paused, paused.next_at, paused.in_code) == (True, None, in_code)
    await store(deployed := make_app(), MINUTELY)
    ticker = Ticker(deployed, sql, ticker.clock, node=2)
    assert await ticker.at(3, 6) == []
    ticker.clock.show(9)
    resumed = await app.schedules.resume("digest")
    assert (resumed.paused, resumed.last_at, resumed.next_at) == (False, minute(2), minute(10))
    ticker.clock.show(10)
    assert await app.schedules.resume("digest") == resumed
    assert await ticker.at(10) == [10]


async def test_changes_commit_with_the_callers_transaction(app, sql):
    schedules = app.schedules
    with sql.connect() as conn:
        conn.execute("set client_encoding = 'LATIN1'")
        conn.commit()
        for change, state in [
            (lambda: schedules.set_sync("晴", MINUTELY, JOB, conn=conn), [(False,)]),
            (lambda: schedules.pause_sync("晴", conn=conn), [(True,)]),
            (lambda: schedules.resume_sync("晴", conn=conn), [(False,)]),
            (lambda: schedules.delete_sync("晴", conn=conn), []),
        ]:
            before = sql("table cron_entries")
            assert change()
            conn.rollback()
            assert sql("table cron_entries") == before
            assert change()
            conn.commit()
            assert sql("select paused from cron_entries") == state
    for call in schedules.get, schedules.pause, schedules.resume:
        with pytest.raises(NotFound, match='no schedule "晴"'):
            await call("晴")
    assert await schedules.delete("晴") is False


async def test_reads_see_the_callers_own_changes(app, sql):
    with sql.connect() as conn:
        conn.execute("set client_encoding = 'LATIN1'")
        info = app.schedules.set_sync("晴", "@DAILY", JOB, conn=conn)
        assert info.expression == "@daily"
        assert app.schedules.get_sync("晴", conn=conn) == info
        assert [each.name for each in app.schedules.list_sync(prefix="晴", conn=conn)] == ["晴"]
        assert await app.schedules.list() == []


async def test_no_tolerance_skips_only_the_ticks_that_a_node_was_away_for(app, ticker, clock):
    await app.schedules.set("ann", MINUTELY, JOB, missed="skip", tolerance=0)
    # The clock shows a second more than these, so the node sees the first tick half a second late.
    assert await ticker.at(58.5 / 60, 59.5 / 60) == [1]
    assert await ticker.at(2) == []


async def test_a_run_that_lacks_its_context_is_not_scheduled(app):
    agent = Agent(app, "digest", model=ScriptedModel(lambda messages: "ok"), context=int)
    with pytest.raises(InvalidInput, match="it needs one"):
        await app.schedules.set("ann", MINUTELY, agent.new("news"))
    with pytest.raises(InvalidInput, match="it needs one"):
        app.cron(MINUTELY, agent.new("news"))
    assert await app.schedules.list() == []
    await app.schedules.set("ann", MINUTELY, agent.new("news", context=0))


async def test_listing_pages_and_filters(app, ticker, sql):
    app.cron(MINUTELY, JOB)
    await ticker.settle(0)
    for name in "a:2", "a:1", "a%", "B", "a:é":
        await app.schedules.set(name, MINUTELY, JOB)
    await app.schedules.pause("a:2")
    sql("update cron_entries set error = 'no' where name = 'B'")

    async def names(**filters):
        return [each.name for each in await app.schedules.list(**filters)]

    assert await names() == ["B", "a%", "a:1", "a:2", "a:é", "digest"]
    assert await names(prefix="a:", limit=2) == ["a:1", "a:2"]
    assert await names(prefix="a:", after="a:2") == ["a:é"]
    assert await names(prefix="a%") == ["a%"]
    assert await names(paused=True) == ["a:2"]
    assert await names(failing=True) == ["B"]
    assert await names(failing=False, paused=False, in_code=False) == ["a%", "a:1", "a:é"]
    [entry] = app.schedules.list_sync(in_code=True)
    assert (entry.name, entry.worker, entry.missed) == ("digest", "digest", "latest")


async def test_bad_input_is_refused_and_nothing_is_stored(app, sql):
    good = {"name": "ann", "expression": MINUTELY, "job": JOB}
    for wrong, message in [
        ({"name": ""}, "a schedule's name"),
        ({"expression": "* * *"}, "number of fields"),
        ({"zone": "Mars/Base"}, "unknown time zone"),
        ({"job": JOB.options(at=datetime.now(UTC))}, "cannot have at="),
        ({"zone": "a/" * 400 + "b"}, "zone must be"),
        ({"job": "digest"}, "expected a job"),
        ({"missed": "backfill"}, "goes with backfill="),
        ({"missed": "backfill", "backfill": 2, "job": JOB.options(unique=True)}, "be unique"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            await app.schedules.set(**good | wrong)
    for filters in {"limit": 0}, {"paused": "no"}, {"prefix": None}:
        with pytest.raises(InvalidInput, match=next(iter(filters))):
            await app.schedules.list(**filters)
    assert sql("table cron_entries") == []


async def test_a_name_belongs_to_one_kind(app, make_app, ticker, sql):
    app.cron(MINUTELY, JOB)
    other = make_app()
    for client in app, other:  # The second knows of the entry only once a node has stored it.
        with pytest.raises(InvalidInput, match='"digest" is a cron entry in code'):
            await client.schedules.set("digest", MINUTELY, JOB)
        await ticker.settle(0)
    with pytest.raises(InvalidInput, match=r'"digest" is a cron entry in code.*pause it'):
        await other.schedules.delete("digest")
    sql("update cron_entries set next_at = now() - interval '2 minutes'")
    assert await other.schedules.delete("digest")

    stored = await other.schedules.set("digest", "@daily", JOB)
    with pytest.raises(ConfigError, match='"digest" has the name of a schedule'):
        async with app.running():
            pass
    assert await ticker.at(1, 2) == []
    assert await other.schedules.get("digest") == stored


async def test_an_overdue_schedule_is_not_forgotten_but_can_be_deleted(app, sql, other_leader):
    await app.schedules.set("ann", MINUTELY, JOB)
    sql(
        "update cron_entries set next_at = '2020-01-01'; update nodes set started_at = '2020-01-01'"
    )
    await app._core.database.run(ticks.forget_abandoned())
    assert (await app.schedules.get("ann")).overdue
    assert await app.schedules.delete("ann")
    assert sql("table cron_entries") == []


async def test_encrypted_arguments_stay_so_and_are_rotated(make_app, sql, clock):
    def app_with(*keys):
        return make_app(encryption_keys=keys, unique_secret=kept.SECRET)

    old, new, seen = app_with(kept.OLD), app_with(kept.NEW), []
    await old.schedules.set("ann", MINUTELY, kept.echoing(old).new(kept.CARD).options(unique=True))
    rotating = app_with(kept.NEW, kept.OLD).encryption
    assert (await rotating.usage())[1] == KeyUse(kept.OLD_ID, 2, 0, 0, 0, schedules=1)
    assert await rotating.reencrypt() == 1
    assert await Ticker(app_with(), sql, clock).at(1) == [1]  # It takes no key to copy the job.

    @new.around_enqueue
    def middleware(jobs):
        seen.append(jobs[0].args["card"])
        if len(seen) == 1:
            raise ValueError(jobs[0].args)
        yield

    await Ticker(new, sql, clock).settle(2)
    assert (await new.schedules.get("ann")).error == "ValueError: (encrypted)"
    await Ticker(new, sql, clock).settle(3)
    assert seen == [kept.CARD] * 2
    assert kept.TELLTALE not in kept.everything_stored(sql)
    ref = await new.enqueue(kept.echoing(new).new(kept.CARD).options(unique=True))
    assert ref.duplicate
    assert new.encryption.decrypt(await new.jobs.get(ref.id)).args["card"] == kept.CARD


async def test_the_ticks_of_a_worker_that_becomes_encrypted_are_encrypted(
    app, make_app, sql, clock
):
    job = declare(app, "verify", unique=True).new(card=kept.CARD)
    await app.schedules.set("ann", MINUTELY, job)
    secrets = {"encryption_keys": [kept.NEW], "unique_secret": kept.SECRET}
    verify = declare(deployed := make_app(**secrets), "verify", unique=True, encrypted=True)
    publish(deployed)

    await Ticker(app, sql, clock).settle(1)
    assert (await app.schedules.get("ann")).error.startswith("MissingKey")
    await Ticker(make_app(**secrets), sql, clock, node=2).settle(1)
    assert kept.TELLTALE not in sql.value("select live_jobs::text from live_jobs")
    ref = await verify.enqueue(card=kept.CARD)
    assert ref.duplicate
    assert deployed.encryption.decrypt(await app.jobs.get(ref.id)).args == {"card": kept.CARD}


async def test_middleware_and_traces_belong_to_the_tick(app, sql, spans):
    seen = []

    @app.worker(trace="continue")
    async def digest(job: Job):
        seen.append((job.meta, trace.get_current_span().get_span_context().trace_id))

    @app.around_enqueue
    def count(jobs):
        yield [job.options(meta={"calls": job.meta.get("calls", 0) + 1}) for job in jobs]

    with trace.get_tracer_provider().get_tracer("web").start_as_current_span("request") as request:
        for name in "ann", "bob":
            await app.schedules.set(name, "@yearly", digest.new())
    sql(OVERDUE)
    async with app.running():
        await until(lambda: len(seen) == 2)
    assert [meta for meta, _ in seen] == [{"calls": 1}] * 2
    assert len({request.get_span_context().trace_id, *(each for _, each in seen)}) == 3


async def test_a_runs_schedule_goes_on_when_a_conversation_is_erased(app, sql):
    agent = Agent(app, "digest", model=ScriptedModel(lambda messages: messages[-1].text.upper()))
    await app.schedules.set("ann", "@yearly", agent.new("news", partition="acme"))
    async with app.running():
        for _ in range(2):
            sql(OVERDUE + ", last_at = null")
            [job] = await until(lambda: app.jobs.list(worker="digest.run", state="completed"))
            assert job.result == "NEWS"
            assert sql.column("select distinct partition from jobs") == ["acme"]
            assert (await app.schedules.get("ann")).last_job_id == job.id
            await Conversations(app).delete(job.run_id.partition(".")[0])
            assert await app.jobs.list(worker="digest.run") == []
