from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from stepwell import ConfigError, InvalidInput, Job, NewJob
from stepwell.queue.cron import ticks
from stepwell.queue.cron.schedule import Schedule
from tests.support.waiting import until

NEW_YORK = ZoneInfo("America/New_York")
EVERY_SECOND = "* * * * * *"
YEARLY = "0 0 1 1 *"


def ticking(app, expression, **options):
    """The due times that the entry's jobs are run for."""
    seen = []

    @app.worker(backoff=lambda attempt, error: 0)
    async def tick(job: Job) -> None:
        if job.attempt == 1:  # So that what is seen has outlived a retry.
            raise ConnectionError
        seen.append(job.due_at)

    app.cron(expression, tick.new(), **options)
    return seen


def next_at(sql):
    return next(iter(sql.column("select next_at from cron_entries")), None)


def new_year(years_ago):
    return datetime(datetime.now(UTC).year - years_ago, 1, 1, tzinfo=UTC)


async def test_three_nodes_fire_each_tick_once(make_app, sql):
    apps = [make_app() for _ in range(3)]
    seen = [ticking(app, EVERY_SECOND, missed="backfill", backfill=100) for app in apps]
    async with apps[0].running(), apps[1].running(), apps[2].running():
        await until(lambda: sum(map(len, seen)) >= 3)

    fired = sql.column("select due_at from jobs order by due_at")
    assert {later - earlier for earlier, later in pairwise(fired)} == {timedelta(seconds=1)}
    assert sql.value("select bool_and(created_at >= due_at) from jobs")


async def test_a_tick_is_not_fired_again_when_its_job_is_gone_and_the_clock_steps_back(
    make_app, sql
):
    """To the entry, a clock that stepped back by minutes is a last tick that lies ahead."""
    first, changed = make_app(), make_app()
    ticking(first, "*/2 * * * * *")
    ticking(changed, EVERY_SECOND)
    last = sql.value("select date_trunc('minute', now()) + interval '50 minutes'")
    sql(
        "insert into cron_entries values ('tick', '*/2 * * * * *', 'UTC', %s, %s)",
        last + timedelta(seconds=2),
        last,
    )
    first.cron(EVERY_SECOND, NewJob.named("witness"))
    async with first.running():
        await until(lambda: sql.states())
    query = "select next_at from cron_entries where name = 'tick'"
    assert sql.value(query) == last + timedelta(seconds=2)
    async with changed.running():
        await until(lambda: sql.value(query) == last + timedelta(seconds=1))
    assert sql.column("select distinct worker from jobs") == ["witness"]


@pytest.mark.parametrize(
    ("policy", "years_ago"),
    [
        ({"missed": "skip", "tolerance": 0}, []),
        ({"missed": "skip", "tolerance": timedelta(days=367)}, [0]),
        ({}, [0]),
        ({"missed": "backfill", "backfill": 2}, [1, 0]),
        ({"missed": "backfill", "backfill": 10}, [2, 1, 0]),
    ],
)
async def test_missed_ticks_follow_the_declared_policy(app, sql, policy, years_ago):
    seen = ticking(app, YEARLY, **policy)
    sql("insert into cron_entries values ('tick', %s, 'UTC', %s)", YEARLY, new_year(2))
    async with app.running():
        await until(lambda: next_at(sql) == new_year(-1))
        await until(lambda: not sql.value("select count(*) from live_jobs"))
    assert sorted(seen) == [new_year(years) for years in years_ago]


@pytest.mark.parametrize("missed", ["skip", "latest", "backfill"])
async def test_deploys_more_frequent_than_the_ticks_put_none_off(make_app, sql, missed):
    policy = {"missed": missed, "backfill": 100 if missed == "backfill" else None}
    planned = []
    while not sql("select from jobs"):
        app = make_app()
        ticking(app, "*/2 * * * * *", **policy)
        async with app.running():
            planned.append(await until(lambda: next_at(sql)))
    # Each deploy found the tick that the first one had stored, until that had fired.
    assert len(set(planned[:-1])) <= 1
    assert sql.value("select min(due_at) from jobs") >= planned[0] - timedelta(seconds=2)


async def test_a_tick_whose_job_was_pruned_is_not_fired_by_the_next_node(make_app, sql):
    sql("insert into cron_entries values ('tick', %s, 'UTC', %s)", YEARLY, new_year(0))
    first, second = make_app(), make_app()
    seen = [ticking(app, YEARLY) for app in (first, second)]
    async with first.running():
        await until(lambda: sql.states() == {"completed": 1})
    sql("delete from finished_jobs")
    second.cron(EVERY_SECOND, NewJob.named("witness"))
    async with second.running():
        await until(lambda: sql.states())
    assert seen == [[new_year(0)], []]
    assert sql.column("select distinct worker from jobs") == ["witness"]


async def test_a_changed_schedule_holds_while_its_node_lives(make_app, sql):
    old, new = make_app(poll=0.05), make_app()
    ticking(old, YEARLY)
    ticking(new, EVERY_SECOND)
    stored = "select expression from cron_entries"
    async with old.running():
        await until(lambda: next_at(sql))
        async with new.running():
            await until(lambda: sql.value("select count(*) from jobs") >= 2)
            assert sql.value(stored) == EVERY_SECOND
        await until(lambda: sql.value(stored) == YEARLY)


async def test_a_renamed_worker_goes_on_with_the_entry_of_its_former_name(make_app, sql):
    sql("insert into cron_entries values ('tick', %s, 'UTC', %s)", YEARLY, new_year(0))
    app = make_app()
    renamed = app.worker(name="tock", aliases=["tick"])(lambda job: None)
    app.cron(YEARLY, renamed.new())
    async with app.running():
        await until(lambda: sql("select from cron_entries where next_at > now()"))
    # With one row, old and new nodes cannot both fire a tick.
    assert sql("select name, next_at from cron_entries") == [("tick", new_year(-1))]
    assert sql("select worker, due_at from jobs") == [("tock", new_year(0))]


async def test_a_former_name_that_another_entry_has_is_left_to_it(app, sql):
    sql("insert into cron_entries values ('tick', %s, 'UTC', %s)", YEARLY, new_year(0))
    renamed = app.worker(name="tock", aliases=["tick"])(lambda job: None)
    app.cron(YEARLY, renamed.new())
    app.cron(YEARLY, NewJob.named("other"), name="tick")
    async with app.running():
        await until(lambda: len(sql("select from cron_entries where next_at > now()")) == 2)
    assert sql.column("select worker from jobs") == ["other"]


async def test_an_entry_that_no_node_has_fired_for_a_month_is_forgotten(app, sql):
    for name, days in ("dropped", 31), ("resting", 29):
        overdue = datetime.now(UTC) - timedelta(days=days)
        sql("insert into cron_entries values (%s, %s, 'UTC', %s)", name, YEARLY, overdue)
    names = "select name from cron_entries order by name"
    async with app.running():
        # After an outage, the nodes that declare it may be yet to start.
        await app._core.database.run(ticks.forget_abandoned())
        assert sql.column(names) == ["dropped", "resting"]
    sql(
        "insert into nodes (id, name, queues, workers, lease, started_at, expires_at) values "
        "(1, 'old', '{}', '{}', '1 hour', now() - interval '1 hour', now() + interval '1 hour')"
    )
    async with app.running():
        await until(lambda: sql.column(names) == ["resting"])


async def test_overdue_ticks_fire_before_the_expression_changes(app, sql):
    seen = ticking(app, "@yearly", missed="backfill", backfill=5)
    sql("insert into cron_entries values ('tick', %s, 'UTC', %s)", YEARLY, new_year(1))
    async with app.running():
        await until(lambda: sql.value("select expression from cron_entries") == "@yearly")
        await until(lambda: len(seen) == 2)
    assert sorted(seen) == [new_year(1), new_year(0)]


async def test_a_unique_job_skips_ticks_while_it_has_not_ended(app, sql):
    app.cron(EVERY_SECOND, NewJob.named("unserved", unique=True))
    async with app.running():
        await until(lambda: sql("select from cron_entries, jobs where last_at > due_at"))
    assert sql.states() == {"available": 1}
    with pytest.raises(ConfigError, match="cannot be unique"):
        app.cron(YEARLY, NewJob.named("other", unique=True), missed="backfill", backfill=2)


@pytest.mark.parametrize("expression", ["30 2 * * *", "30 1 * * *"])
async def test_a_node_fires_once_a_day_through_a_year_of_clock_changes(app, sql, expression):
    app.cron(expression, NewJob.named("daily"), zone=NEW_YORK, missed="backfill", backfill=1000)
    first = Schedule(expression, NEW_YORK.key).after(datetime.now(UTC) - timedelta(days=400))
    sql("insert into cron_entries values ('daily', %s, %s, %s)", expression, NEW_YORK.key, first)
    async with app.running():
        due = await until(lambda: sql.column("select due_at from jobs order by due_at"))
    days = [tick.astimezone(NEW_YORK).date() for tick in due]
    assert len(days) >= 399
    assert {later - earlier for earlier, later in pairwise(days)} == {timedelta(days=1)}


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("30 2 * * *", (3, 13), ["13 02:30 EST", "14 03:00 EDT", "15 02:30 EDT"]),
        ("30 1 * * *", (11, 6), ["06 01:30 EDT", "07 01:30 EDT", "08 01:30 EST"]),
        ("15 30 2 * * *", (3, 13), ["13 02:30 EST", "14 03:00 EDT", "15 02:30 EDT"]),
        ("15 30 1 * * *", (11, 6), ["06 01:30 EDT", "07 01:30 EDT", "08 01:30 EST"]),
    ],
)
def test_a_daily_tick_comes_once_on_the_days_that_the_clocks_change(expression, start, expected):
    schedule = Schedule(expression, "America/New_York")
    now = datetime(2027, *start, tzinfo=NEW_YORK).astimezone(UTC)
    first = planned = schedule.after(now)
    fired = []
    for _ in range(3 * 24 * 6):  # As a node does, looking every ten minutes.
        now += timedelta(minutes=10)
        assert schedule.after(now) > now
        if planned <= now:
            fired += schedule.latest(5, planned, now)
            planned = schedule.after(now)
        if fired:  # And as one does that has been down all along.
            assert schedule.latest(2, first, now) == fired[-2:]
    assert [f"{tick.astimezone(NEW_YORK):%d %H:%M %Z}" for tick in fired] == expected


def test_a_fixed_minute_has_each_of_its_seconds():
    schedule = Schedule("10,40 0 9 * * *", "UTC")
    times = [datetime(2027, 1, day, 9, 0, s, tzinfo=UTC) for day in (1, 2, 3) for s in (10, 40)]
    assert [schedule.after(tick) for tick in times[:-1]] == times[1:]
    assert schedule.latest(3, times[0], times[4]) == times[2:5]


def test_firing_looks_back_no_further_than_the_ticks_that_were_missed():
    now = datetime(2027, 1, 1, tzinfo=UTC)
    missed = [now - timedelta(seconds=ago) for ago in (2, 1, 0)]
    # Walking back over that many ticks would never end.
    assert Schedule(EVERY_SECOND, "UTC").latest(10**12, missed[0], now) == missed


@pytest.mark.parametrize(
    ("expression", "options", "message"),
    [
        ("0 0 30 2 *", {}, "Bad day-of-month"),
        ("0 0 */30 2 1#5", {}, "never falls due"),
        ("* * *", {}, "number of fields"),
        ("0 9 * * mon-sun", {}, "MON-SUN runs backwards, so write MON-7"),
        ("0 0 22-2 * * *", {}, "22-2 runs backwards, so write it as two parts"),
        ("0 24 * * *", {}, "takes 0 to 23"),
        ("@dayly", {}, "one of hourly, daily"),
        ("@daily", {"zone": "Mars/Base"}, "unknown time zone"),
        ("@daily", {"missed": "lastest"}, 'did you mean "latest"'),
        ("@daily", {"missed": "backfill"}, "goes with backfill="),
        ("@daily", {"name": "taken"}, "already a cron entry"),
    ],
)
def test_a_wrong_entry_is_refused_where_it_is_defined(app, expression, options, message):
    app.cron("@hourly", NewJob.named("taken"), zone=NEW_YORK)
    with pytest.raises((ConfigError, InvalidInput), match=message):
        app.cron(expression, NewJob.named("report"), **options)
