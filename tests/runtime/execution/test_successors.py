import asyncio
from datetime import UTC, datetime

import pytest

from stepwell import Cancel, ConfigError, Ended, InvalidInput, Job, NewJob, Next, Snooze
from tests.support.waiting import until


def at_once(attempt, error):
    return 0


async def drain(app, sql, *jobs):
    refs = await app.enqueue_many(jobs)
    async with app.running():
        await until(lambda: not sql("select from live_jobs"))
    return refs


async def test_a_chain_is_neither_forked_nor_ended_by_failed_attempts(app, sql):
    @app.worker(backoff=at_once)
    async def count(job: Job, n: int):
        if n % 2 and job.attempt == 1:
            raise ValueError
        return Next(count.new(n + 1), result=n) if n < 9 else n

    await drain(app, sql, count.new(0))
    rows = sql("select id, parent_id, result from jobs order by id")
    assert [result for *_, result in rows] == list(range(10))
    assert [row[1] for row in rows] == [None] + [row[0] for row in rows[:-1]]


async def test_then_runs_once_after_every_kind_of_ending(app, sql):
    seen = []

    @app.worker(max_attempts=2, backoff=at_once)
    async def part(job: Job, how: str):
        if how == "fail":
            raise ValueError
        return Cancel() if how == "cancel" else None

    @app.worker
    async def join(job: Job):
        seen.append(sql.states())

    @app.worker
    async def fork(job: Job):
        parts = [part.new(how) for how in ("succeed", "fail", "cancel")]
        return Next(*parts, part.new("wait").options(delay=3600), then=join.new())

    await fork.enqueue()
    async with app.running():
        ended = {"completed": 2, "discarded": 1, "cancelled": 1}
        await until(lambda: sql.states() == {**ended, "scheduled": 1, "waiting": 1})
        assert not await app.jobs.retry(sql.value("select id from jobs where state = 'waiting'"))
        await app.jobs.cancel(sql.value("select id from jobs where state = 'scheduled'"))
        await until(lambda: not sql("select from live_jobs"))
    assert seen == [{**ended, "cancelled": 2, "executing": 1}]


@pytest.mark.parametrize("parts", [0, 3])
async def test_then_does_not_wait_for_jobs_that_were_never_inserted(app, sql, parts):
    @app.worker
    async def step(job: Job, first: bool = False):
        twins = [step.new().options(unique="same")] * parts
        return Next(*twins, then=step.new()) if first else None

    await drain(app, sql, step.new(first=True))
    assert sql.states() == {"completed": 2 + bool(parts)}


async def test_joins_run_once_when_three_nodes_end_their_parts_together(make_app, sql):
    joined = []

    async def step(job: Job, role: str, group: int):
        if role == "fork":
            part, join = (
                NewJob.named("step", {"role": r, "group": group}) for r in ("part", "join")
            )
            return Next(*[part] * 12, then=join)
        if role == "join":
            joined.append(group)
        return None

    apps = [make_app(queues={"default": 3}) for _ in range(3)]
    workers = [app.worker(step) for app in apps]
    async with apps[1].running(), apps[2].running():
        await drain(apps[0], sql, *[workers[0].new("fork", group) for group in range(15)])
    assert sorted(joined) == list(range(15))


def test_next_refuses_what_it_cannot_enqueue():
    with pytest.raises(InvalidInput, match="not list"):
        Next([NewJob.named("a")])
    with pytest.raises(InvalidInput, match="cannot be unique"):
        Next(then=NewJob.named("a", unique=True))


async def test_enqueue_once_holds_over_retries_and_snoozes(app, sql):
    refs = []

    @app.worker
    async def leaf(job: Job, n: int): ...

    @app.worker(backoff=at_once, max_attempts=2)
    def parent(job: Job):
        refs.append(job.enqueue_once_sync(leaf.new(1)))
        if len(refs) == 1:
            return Snooze(0)
        refs.append(job.enqueue_once_sync(leaf.new(2)))
        raise ValueError

    await drain(app, sql, parent.new())
    first, second = sql.column("select id from jobs where worker = 'leaf' order by id")
    assert [ref.id for ref in refs] == [first, first, second, first, second]
    assert [ref.duplicate for ref in refs] == [False, True, False, True, True]


async def test_a_follow_up_hears_of_every_ending_but_completion(app, sql):
    heard = {}

    @app.worker(queue="other")
    async def mourn(job: Job, ended: Ended):
        heard[ended.args["how"]] = (ended.id, ended.worker, ended.state, ended.error.type)

    @app.worker(follow_up=mourn, max_attempts=2, backoff=at_once)
    async def risky(job: Job, how: str):
        if how == "fail\0\ud800":
            raise KeyError
        return Cancel() if how == "cancel" else None

    operated = await risky.enqueue("operator")
    await app.jobs.cancel(operated.id)
    refs = await drain(app, sql, *map(risky.new, ["fail\0\ud800", "cancel", "succeed"]))
    assert heard == {
        "operator": (operated.id, "risky", "cancelled", "Cancelled"),
        "fail\0\ud800": (refs[0].id, "risky", "discarded", "KeyError"),
        "cancel": (refs[1].id, "risky", "cancelled", "Cancelled"),
    }
    assert sql.value("select count(*) from jobs where worker = 'mourn'") == 3
    with pytest.raises(ConfigError, match="ended: Ended"):
        risky.new("x").options(follow_up=risky)


async def test_successors_obey_a_lower_limit_that_the_node_has_not_heard_of(make_app, sql):
    app = make_app(queues={"default": 3}, notify=False, poll=10)
    release = asyncio.Event()

    @app.worker
    async def hold(job: Job):
        await release.wait()

    @app.worker
    async def lower(job: Job):
        sql("insert into queues (name, node_limit) values ('default', 1)")
        return Next(hold.new(), hold.new())

    async with app.running():
        await lower.enqueue()
        await until(lambda: {"completed", "executing"} <= sql.states().keys())
        states = sql.states()
        release.set()
        await until(lambda: sql.states() == {"completed": 3})

    assert states == {"completed": 1, "executing": 1, "available": 1}


async def test_a_job_knows_whether_it_was_born_claimed_whatever_its_times_say(app, sql):
    born_claimed = {}

    @app.worker
    async def link(job: Job, n: int):
        born_claimed[n] = job.born_claimed
        return (
            Next(link.new(n + 1).options(at=datetime(2000, 1, 1, tzinfo=UTC))) if n < 50 else None
        )

    sql("""
        create function fall_due_now() returns trigger language plpgsql
        as $$ begin new.run_at := new.started_at; return new; end $$;
        create trigger fall_due_now before update of started_at on live_jobs
        for each row execute function fall_due_now()
    """)
    await drain(app, sql, link.new(0))

    inserted_claimed = "select (args ->> 'n')::integer, started_at = created_at from jobs"
    assert born_claimed == dict(sql(inserted_claimed))
    assert set(born_claimed.values()) == {False, True}
