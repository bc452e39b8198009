"""The end step runs once for each run, however the run ended and whoever ended it."""

import pytest

from stepwell import Next
from stepwell.agents import Context, Conversations, Finish, RunInfo
from tests.agents.end_step.shop import endings, plain, recording, write
from tests.support.waiting import until


async def test_it_runs_for_runs_that_complete_fail_or_resume(app, sql):
    shop = recording(app)
    async with app.running():
        good, bad = await shop.start("hi"), await shop.start("break")
        await until(lambda: len(sql("table endings")) == 2)
        again = await shop.resume(bad.id)
        assert await endings(sql) == sorted(
            [
                ("shop", good.id, "completed", None),
                ("shop", bad.id, "failed", "model"),
                ("shop", again.id, "failed", "model"),
            ]
        )


async def test_it_runs_for_runs_that_a_process_without_the_step_began_and_ended(
    app, make_app, sql, drain
):
    recording(app)
    await drain()  # This publishes the step.
    client = plain(make_app())
    running = await client.start("hi", conversation_id="c")
    queued = await client.send("c", "later", if_busy="queue")
    await Conversations(make_app()).cancel("c")
    assert sorted(sql.column("select subject from live_jobs where worker = 'shop.on_end'")) == (
        sorted([running.id, queued.id])
    )
    await drain()
    assert await endings(sql) == sorted(
        ("shop", run.id, "cancelled", "cancelled") for run in (running, queued)
    )


@pytest.mark.parametrize(
    ("if_busy", "ending"), [("steer", ("continued", None)), ("interrupt", ("cancelled",) * 2)]
)
async def test_it_runs_for_a_run_that_gave_way(app, sql, drain, if_busy, ending):
    shop = recording(app)
    first = await shop.start("call pay", conversation_id="c")
    await drain()
    second = await shop.send("c", "no, wait", if_busy=if_busy)
    await drain()
    assert await endings(sql) == sorted(
        [("shop", first.id, *ending), ("shop", second.id, "completed", None)]
    )


@pytest.mark.slow
async def test_it_runs_for_runs_that_began_in_sql(app, sql, drain):
    recording(app, context=int)
    await drain()
    start = "select run_id from start_conversation('shop', 'hi', context => %s)"
    good, bad = sql.value(start, "7"), sql.value(start, '"seven"')
    await drain()
    assert await endings(sql) == sorted(
        [("shop", good, "completed", None), ("shop", bad, "failed", "context")]
    )


@pytest.mark.slow
async def test_it_runs_for_a_stranded_run(make_app, sql):
    shop = recording(make_app(lease=1))
    run = await shop.start("hi")
    sql("delete from live_jobs")
    async with shop.app.running():
        await until(lambda: sql("table endings"))
        assert await endings(sql) == [("shop", run.id, "cancelled", "cancelled")]


@pytest.mark.slow
async def test_a_sub_agents_run_has_its_own_even_if_its_parent_is_cancelled(app, sql, drain):
    shop = recording(app)
    shop.delegate_to(recording(app, "clerk"))
    done, stopped = await shop.start("call clerk hi"), await shop.start("call clerk call pay")
    await drain()
    await stopped.cancel()
    await drain()
    expected = []
    for run, ending in [(done, ("completed", None)), (stopped, ("cancelled", "cancelled"))]:
        (child,) = (await run.info()).children
        expected += [("shop", run.id, *ending), ("clerk", child, *ending)]
    assert await endings(sql) == sorted(expected)


@pytest.mark.slow
async def test_it_runs_for_children_when_their_parents_job_is_cancelled(app, sql, drain):
    shop, clerk = recording(app), recording(app, "clerk")
    merge = shop.step(name="merge")(lambda ctx: Finish("merged"))

    @shop.step(on="message")
    async def plan(ctx: Context) -> Next:
        return Next(clerk.new("hi"), clerk.new("call pay"), then=merge.new())

    job = await app.enqueue(shop.new("go"))
    await drain()
    await app.jobs.cancel(job.id)
    await drain()
    rows = await endings(sql)
    assert sorted(run for _, run, *_ in rows) == sorted(sql.column("select id from runs"))
    assert sorted((agent, state) for agent, _, state, _ in rows) == [
        ("clerk", "cancelled"),
        ("clerk", "completed"),
        ("shop", "cancelled"),
    ]


async def test_after_a_hand_off_it_is_the_recipients_or_else_the_first_agents(app, sql, drain):
    shop = recording(app)
    shop.hand_off_to(recording(app, "billing"))
    shop.hand_off_to(plain(app, "returns"))
    billed = await shop.start("call transfer_to_billing")
    returned = await shop.start("call transfer_to_returns")
    await drain()
    assert await endings(sql) == [
        ("billing", billed.id, "completed", None),
        ("shop", returned.id, "completed", None),
    ]


async def test_an_agent_without_one_gets_no_job(app, sql, drain):
    recording(app, "other")
    await plain(app).start("hi")
    await drain()
    assert sql.column("select worker from jobs") == ["shop.start"]


async def test_deleting_a_conversation_erases_it_and_begins_none(app, sql, drain):
    shop = recording(app, step={"queue": "records"})
    await shop.start("hi", conversation_id="c")
    await shop.send("c", "call pay")
    await drain("agents")
    assert sql.column("select worker from live_jobs where queue = 'records'") == ["shop.on_end"]
    await Conversations(app).delete("c")
    assert sql("select from jobs") == []


async def test_retention_keeps_a_conversation_until_its_end_steps_have_run(app, sql, drain):
    shop = plain(app)
    shop.delegate_to(recording(app, "clerk", step={"queue": "records"}))
    await shop.start("call clerk hi")
    prune = "select pruned from prune_conversations('shop', 0, '', 10)"
    await drain("agents")
    assert sql.value(prune) == 0
    await drain()
    assert (len(await endings(sql)), sql.value(prune)) == (1, 1)


async def test_its_failure_is_rolled_back_and_leaves_the_conversation_alone(app, sql, drain):
    shop = plain(app)

    @shop.step(on="end", max_attempts=2, backoff=lambda attempt, error: 3600)
    async def record(ctx: Context, ended: RunInfo) -> None:
        await write(ctx, "shop", ended)
        if ctx.attempt == 1 or ended.output == "re: doomed":
            raise ValueError("the ledger is closed")

    first = await shop.start("doomed", conversation_id="c")
    second = await shop.send("c", "next")
    await drain(raise_errors=False)
    assert ((await second.result(0)).output, sql("table endings")) == ("re: next", [])

    await drain(raise_errors=False, scheduled=True)
    assert await endings(sql) == [("shop", second.id, "completed", None)]
    (discarded,) = await app.jobs.list(state="discarded")
    assert (discarded.worker, discarded.args) == ("shop.on_end", {"run": first.id})
    assert (await first.result(0)).output == "re: doomed"
