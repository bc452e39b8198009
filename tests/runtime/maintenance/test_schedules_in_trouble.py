"""Ticks that race a change, schedules that cannot fire, and crowds."""

import pytest

from stepwell import NewJob
from stepwell.queue.cron import ticks
from tests.runtime.client import secrets_kept as kept
from tests.runtime.maintenance.ticker import Ticker, clock, minute, ticker

__all__ = ["clock", "ticker"]

MINUTELY = "* * * * *"
JOB = NewJob.named("digest")
WORKERS = "select worker from live_jobs order by worker"
READ = """
    select sum(pg_stat_get_xact_tuples_returned(oid)), sum(pg_stat_get_xact_blocks_fetched(oid))
    from pg_class where relnamespace = current_schema()::regnamespace and relname ^@ 'cron_entries'
"""


def copy(sql, name, count):
    """Make the schedule one of `count` that are alike."""
    columns = "expression, zone, next_at, timed_at, job, args, worker, missed, backfill, tolerance"
    sql(
        f"insert into cron_entries (name, {columns}) select name || n, {columns}"
        " from cron_entries, generate_series(2, %s) n where name = %s",
        count,
        name,
    )


async def test_whatever_comes_between_a_read_and_its_tick_wins(app, ticker, sql):
    rival = Ticker(app, sql, ticker.clock, node=2)
    for number, (meanwhile, expected) in enumerate(
        [
            (rival.round, ["digest"]),
            (lambda: app.schedules.set("ann", MINUTELY, NewJob.named("other")), ["other"]),
            (lambda: app.schedules.pause("ann"), []),
            (lambda: app.schedules.delete("ann"), []),
        ]
    ):
        await app.schedules.delete("ann")
        await app.schedules.set("ann", MINUTELY, JOB)
        ticker.after_reading = meanwhile
        await ticker.settle(number + 1, number + 1)
        assert sql.column("delete from live_jobs returning worker") == expected


async def test_an_open_transaction_holds_up_only_what_it_has_changed(app, ticker, sql):
    app.cron(MINUTELY, NewJob.named("code"))
    await ticker.settle(0)
    for name in "set", "paused", "deleted", "free":
        await app.schedules.set(name, MINUTELY, NewJob.named(name))
    await app.schedules.set("keyed", MINUTELY, NewJob.named("keyed", unique=True))
    copy(sql, "paused", 3 * ticks.FROM_EACH_END)
    with sql.connect() as conn:
        app.schedules.set_sync("set", MINUTELY, NewJob.named("replaced"), conn=conn)
        app.schedules.delete_sync("deleted", conn=conn)
        app.schedules.pause_sync("code", conn=conn)
        conn.execute("update cron_entries set paused = true where name ^@ 'paused'")
        app.enqueue_sync(NewJob.named("keyed", unique=True), conn=conn)
        await ticker.settle(1)
        assert sql.column(WORKERS) == ["free"]
        assert "its unique key" in (await app.schedules.get("keyed")).error
    await ticker.settle(1.5)
    assert sql.column(WORKERS) == ["free", "keyed", "replaced"]
    assert await app.schedules.list(failing=True) == []


async def test_those_that_cannot_fire_say_why_and_hold_up_no_other(app, ticker, sql, caplog):
    @app.around_enqueue
    def refuse(jobs):
        if any(job.worker == "refused" for job in jobs):
            raise PermissionError("over its quota\0")
        yield

    for name in "zone", "refused", "broken", "fine":
        await app.schedules.set(name, MINUTELY, NewJob.named(name))
    sql("update cron_entries set zone = 'Mars/Base' where name = 'zone'")
    sql("alter table live_jobs add constraint no_broken check (worker <> 'broken')")
    copy(sql, "zone", 3 * ticks.FROM_EACH_END)
    await ticker.settle(1)
    assert sql.column(WORKERS) == ["fine"]
    broken, refused, zone = await app.schedules.list(failing=True, limit=3)
    assert "no_broken" in broken.error
    assert refused.error == "PermissionError: over its quota?"
    assert "unknown time zone 'Mars/Base'" in zone.error
    assert len(caplog.records) == 1

    ticker.statements = 0
    await ticker.round()
    assert ticker.statements == 1  # It waits before it tries them again.
    sql("alter table live_jobs drop constraint no_broken")
    await ticker.settle(1.5)
    assert sql("select due_at from live_jobs where worker = 'broken'") == [(minute(1),)]
    assert (await app.schedules.get("broken")).error is None


async def test_a_node_that_cannot_fire_one_leaves_it_to_another(app, make_app, ticker, sql):
    app.around_enqueue(lambda jobs: (yield))  # It would have to decrypt the job for this.
    able = make_app(encryption_keys=[kept.OLD])
    await able.schedules.set("ann", MINUTELY, kept.echoing(able).new(kept.CARD))
    assert await ticker.at(1) == []
    assert kept.OLD_ID in (await app.schedules.get("ann")).error
    assert await Ticker(able, sql, ticker.clock, node=2).at(1) == [1]


async def test_a_crowd_fires_in_batches_and_starves_nothing(app, ticker, sql):
    await app.schedules.set("crowd", "2 * * * *", JOB, missed="skip", tolerance=2)
    await app.schedules.set("often", "*/10 * * * * *", NewJob.named("often"))
    await ticker.settle(1)
    copy(sql, "crowd", 1000)
    sql("delete from live_jobs")
    ticker.statements = 0
    for seconds in range(0, 50, 10):
        ticker.clock.show(2 + seconds / 60)
        await ticker.round()
        assert (
            sql.value("select count(*) from live_jobs where worker = 'often'") == seconds / 10 + 1
        )
    # Waiting for their turn has not made the last of them too late.
    assert sql("select due_at, count(*) from live_jobs where worker = 'digest' group by 1") == [
        (minute(2), 1000)
    ]
    assert ticker.statements <= 5 * 3


@pytest.mark.parametrize(
    ("job", "options", "most"),
    [
        (JOB, {"missed": "backfill", "backfill": 600}, 1200),
        (NewJob.named("digest", {"text": "x" * 2**20}), {}, 2),
    ],
    ids=["jobs", "bytes"],
)
async def test_a_round_is_bounded(app, ticker, sql, job, options, most):
    await app.schedules.set("ann", MINUTELY, job, **options)
    copy(sql, "ann", 3)
    ticker.clock.show(600)
    assert await ticker.round() == 0
    assert sql.value("select count(*) from live_jobs") == most
    await ticker.round()
    assert sql.value("select count(*) from live_jobs") == most * 3 / 2


async def test_a_tick_reads_what_is_due_and_not_what_exists(app, ticker, sql, old_snapshot):
    await app.schedules.set("later", "@yearly", JOB)
    await app.schedules.set("due", MINUTELY, JOB)
    sql("analyze cron_entries")  # The statistics say that the table is tiny.
    copy(sql, "later", 3000)

    async def cost(number, **options):
        with sql.connect() as ticker.conn:
            ticker.clock.show(number)
            await ticker.round(**options)
            return ticker.conn.execute(READ).fetchone()

    for number in 0, 1:
        rows, buffers = await cost(number)
        assert rows < 20
        assert buffers < 100
    assert await ticker.at() == [1]

    # The snapshot keeps the rows of past ticks, which only the occasional sweep walks over.
    sql("update cron_entries set next_at = '2029-01-01' where name ^@ 'later'")
    sql("update cron_entries set next_at = '2030-06-01' where name ^@ 'later'")
    assert (await cost(2, sweep=False))[0] < 20
    assert await ticker.at() == [2]
