"""Recovering from the times that a clock left in rows while it was a day ahead."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from stepwell import Cost, Job, NewJob, Queue, Rate, Wait
from stepwell.queue.storage import prune
from stepwell.queue.storage.clock import retime_jobs
from stepwell.runtime.app import core_of
from stepwell.runtime.maintenance import clock_watch
from stepwell.runtime.maintenance.clock_watch import ClockWatch
from tests.support.hand import work
from tests.support.history import add_history, attach_all
from tests.support.waiting import until

DAY = timedelta(days=1)


def a_day_ahead(sql, table, *columns, where="true"):
    changes = ", ".join(f"{column} = {column} + '24 hours'" for column in columns)
    assert sql(f"update {table} set {changes} where {where} returning 1")


async def test_a_leader_that_died_then_is_replaced_and_its_job_rescued(fleet, sql):
    fleet.enqueue("echo")
    sql(
        "update live_jobs set node = 1, token = 1, attempt = 1;"
        "insert into nodes (id, name, queues, workers, lease, expires_at)"
        " values (1, 'dead', '{}', '{}', '0.5 s', now() + '1 day');"
        "insert into leader (node, expires_at) values (1, now() + '1 day')"
    )
    async with fleet.running() as node:
        sql("update nodes set steady_since = now() + '1 day', started_at = now() + '1 day'")
        await until(lambda: sql.states() == {"completed": 1})
        assert node.is_leader
        assert sql("select started_at <= now() from nodes") == [(True,)]


async def test_delays_count_from_now_and_times_given_outright_stay(app, sql):
    @app.worker(name="work")
    async def run(job: Job): ...

    at = datetime.now(UTC) + 2 * DAY
    at_once, older, delayed, fixed = await app.enqueue_many(
        [work(), work(), work(delay=600), work(at=at)]
    )
    a_day_ahead(sql, "live_jobs", "created_at", "timed_at")
    a_day_ahead(sql, "live_jobs", "run_at", where=f"id <> {fixed.id}")
    sql("update live_jobs set timed_at = null where id = %s", older.id)
    async with app.running():
        for ref in (at_once, older):
            await app.jobs.wait(ref.id, 30)
    left = dict(sql("select id, run_at from live_jobs"))
    assert left[fixed.id] == at
    assert 540 < (left[delayed.id] - datetime.now(UTC)).total_seconds() <= 600


async def test_a_wait_for_a_signal_times_out_after_its_own_length(make_app, sql):
    app = make_app(lease=1)

    @app.worker
    async def waits(job: Job):
        paid = await job.signal("paid", timeout=600)
        return paid if isinstance(paid, Wait) else paid.timed_out

    async with app.running():
        ref = await waits.enqueue()
        await until(lambda: sql.states() == {"waiting": 1})
        sql("update waits set timed_at = now() + '1 day', deadline = now() + '1 day 0.1 s'")
        assert (await app.jobs.wait(ref.id, 30)).result is True


async def test_what_is_kept_for_a_period_is_kept_no_longer(app, sql):
    sql("select enqueue('work', unique_key => 'a', unique_period => '1 hour')")
    sql("select send_signal('paid', keep => '1 hour')")
    sql("insert into workflows values (9, now(), now(), now() + '1 hour', 0, 'completed', 'w')")
    sql("select sample_storage('{}', '{}', 1)")
    add_history(sql, 1, "1 hour")
    stamps = {
        "unique_keys": "timed_at",
        "signals": "sent_at",
        "workflows": "finished_at",
        "finished_jobs": "finished_at",
    }
    for table, stamp in stamps.items():
        a_day_ahead(sql, table, stamp, "expires_at")
    a_day_ahead(sql, "storage_samples", "at")
    assert sql.value("select retime_expiries(100)") == 4
    for table in stamps:
        assert (
            3540 < sql.value(f"select date_part('epoch', expires_at - now()) from {table}") < 3600
        )
    assert not sql("select from storage_samples")


async def test_an_empty_partition_far_ahead_is_dropped(app, sql):
    await attach_all(app)
    start = (int(time.time()) // 900 + 100) * 900
    name = f"finished_jobs_{start}_{start + 900}"
    sql(
        f"create table {name} partition of finished_jobs"
        f" for values from (to_timestamp({start})) to (to_timestamp({start + 900}))"
    )
    assert [await app._core.database.run(prune.drop_partition()) for _ in "12"] == [name, None]


def spend_a_day_ahead(sql, tally):
    sql("select charge(%s, (1, 100000), 1, to_micros(now() + '1 day'))", tally)


async def test_a_named_rate_is_free_again_after_its_period(app, sql):
    async def granted():
        wait = (await app.rates.take(Cost("calls", Rate(1, per=0.1)))).wait
        assert (wait or 0) <= 0.1
        return not wait

    spend_a_day_ahead(sql, "rate calls")
    assert not await granted()
    await until(granted)


@pytest.mark.parametrize(
    ("limit", "of"), [("rate", "'default'"), ("partition_rate", "'default', 'acme'")]
)
async def test_a_queues_rate_is_free_again_after_its_period(make_app, sql, limit, of):
    app = make_app(queues={"default": Queue(**{limit: Rate(1, per=0.1)})})

    @app.worker(name="work")
    async def run(job: Job): ...

    spend_a_day_ahead(sql, sql.value(f"select rate_tally({of})"))
    async with app.running():
        await app.jobs.wait((await app.enqueue(work(partition="acme"))).id, 30)
    assert not sql("select from tallies where expires_at between now() + '1 hour' and '9999-01-01'")


def test_a_cursor_comes_back_with_the_clock(hand):
    hand.cursor.advance(int((time.time() + 86_400) * 1e6), None)
    assert hand.claim(1) == []
    hand.enqueue(work())
    assert len(hand.claim(1)) == 1


def verdicts(watch, *offsets):
    for offset in offsets:
        watch.observe(datetime.now(UTC) + offset * DAY)
        yield "trusted" if watch.is_trusted else "suspect" if watch.is_suspect else "unknown"


def test_a_jump_is_suspect_until_it_is_undone_or_has_lasted(monkeypatch):
    watch = ClockWatch()
    assert list(verdicts(watch, 0, 1, 1)) == ["trusted", "suspect", "suspect"]
    assert list(verdicts(watch, 0, -1)) == ["trusted", "suspect"]
    monkeypatch.setattr(clock_watch, "SECONDS_TO_SETTLE", 0)
    assert list(verdicts(watch, -1)) == ["trusted"]


def test_a_node_whose_own_clock_is_wrong_suspects_nothing():
    assert list(verdicts(ClockWatch(), 1, 1)) == ["unknown", "unknown"]


async def test_nothing_moves_if_the_clock_has_stepped_back_since_it_was_trusted(app, sql):
    await app.enqueue(NewJob.named("later").options(delay=600))
    sql("update live_jobs set timed_at = timed_at + '1 day', run_at = run_at + '1 day'")
    now, run = sql.value("select now()"), core_of(app).database.run

    assert await run(retime_jobs(now + timedelta(days=1), 10, notify=False)) == 0
    assert await run(retime_jobs(now, 10, notify=False)) == 1
