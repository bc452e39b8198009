"""What an end step is given, and what it may do."""

from decimal import Decimal

import pytest

from stepwell import ConfigError, Wait
from stepwell.agents import (
    Attachment,
    Budget,
    Context,
    Conversations,
    Finish,
    Message,
    OverBudget,
    Price,
    RunInfo,
)
from stepwell.agents.errors import StepMisuse
from tests.agents.end_step.shop import endings, plain, recording
from tests.agents.scripts import outline
from tests.support.waiting import until


async def test_a_plain_function_sees_the_run_as_it_ended(app, drain):
    shop = plain(app, context=dict, prices={"scripted": Price(input=1000, output=1000)})
    seen = {}

    @shop.step(on="end", queue="records")
    def record(ctx: Context, ended: RunInfo) -> None:
        seen[ctx.run_id] = ended, outline(ctx.messages_sync()), ctx.context, ctx.idempotency_key

    await drain()
    first = await shop.start("one", conversation_id="c", context={"tenant": 7})
    second, never = await shop.send("c", "two"), await shop.send("c", "three")
    await never.cancel()
    await drain("agents")
    await drain()

    ended, messages, context, _ = seen[first.id]
    assert ended == await first.info()
    assert (ended.state, ended.output, ended.usage.total_tokens) == ("completed", "re: one", 11)
    assert [(step.kind, step.dollars) for step in ended.steps] == [("turn", Decimal("0.011"))]
    assert ended.dollars == Decimal("0.011")
    assert (messages, context) == ([("user", "one"), ("assistant", "re: one")], {"tenant": 7})
    assert seen[second.id][1] == [*messages, ("user", "two"), ("assistant", "re: two")]
    assert (seen[never.id][0].started_at, seen[never.id][1]) == (None, [])
    assert len({key for *_, key in seen.values()}) == 3


@pytest.mark.slow
async def test_it_is_not_shown_what_an_earlier_run_refused(app, drain):
    shop, seen = plain(app), []
    shop.step(on="message", name="guard")(lambda ctx: Finish("No."))

    @shop.step(on="end")
    async def record(ctx: Context, ended: RunInfo) -> None:
        seen.append([message.text for message in await ctx.messages()])

    await shop.start("rude", conversation_id="c")
    await shop.send("c", "ruder")
    await drain()
    assert sorted(seen) == [["rude", "No."], ["ruder", "No."]]


@pytest.mark.parametrize("began", [True, False])
async def test_its_model_calls_are_counted_and_stay_within_the_budget(app, drain, began):
    shop, replies = plain(app, budget=Budget(turns=1 + began)), {}

    @shop.step(on="end")
    async def record(ctx: Context, ended: RunInfo) -> None:
        if ended.id == run.id:
            asked = [Message.user("title", attachments=[Attachment.from_bytes(b"a", "text/plain")])]
            replies[ended.id] = (await ctx.complete(asked)).text
            with pytest.raises(OverBudget):
                await ctx.complete(asked)

    await drain()
    await shop.start("hi", conversation_id="c")
    run = await shop.send("c", "again")
    if not began:
        await run.cancel()
    await drain()
    assert replies == {run.id: "re: title"}
    assert (await run.info()).usage.total_tokens == (await run.spent()).tokens == 11 * (1 + began)


@pytest.mark.slow
async def test_it_runs_after_the_budgets_time_is_up_but_calls_no_model(app, drain):
    shop = plain(app, budget=Budget(time=0))

    @shop.step(on="end")
    async def record(ctx: Context, ended: RunInfo) -> None:
        assert ended.reason == "budget"
        await ctx.complete([Message.user("title")])

    await shop.start("hi")
    with pytest.raises(OverBudget, match="time is up"):
        await drain()


@pytest.mark.slow
@pytest.mark.parametrize("locked", ["select from runs for no key update", "lock model_calls"])
async def test_a_call_is_counted_even_if_it_meets_a_lock(app, sql, drain, locked):
    shop = plain(app)

    @shop.step(on="end")
    async def record(ctx: Context, ended: RunInfo) -> None:
        with sql.connect() as conn:
            conn.execute(locked)
            await ctx.complete([Message.user("title")])

    run = await shop.start("hi")
    await drain()
    info = await run.info()
    assert [step.name for step in info.steps] == ["turn", "on_end"]
    assert info.usage.total_tokens == 22


@pytest.mark.slow
async def test_it_can_wait_for_a_signal(app, drain):
    shop, keys, ratings = plain(app), [], []

    @shop.step(on="end")
    async def record(ctx: Context, ended: RunInfo) -> Wait | None:
        keys.append(ctx.idempotency_key)
        rating = await ctx.signal(f"rating of {ended.id}", timeout=3600)
        return rating if isinstance(rating, Wait) else ratings.append(rating.payload)

    run = await shop.start("hi")
    await drain()
    await app.signals.send(f"rating of {run.id}", 5)
    await drain()
    assert (ratings, len(keys), len(set(keys))) == ([5], 2, 1)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (lambda ctx, ended: ctx.append(Message.note("late")), "cannot append"),
        (lambda ctx, ended: Finish("late"), "returns None or Snooze, not Finish"),
    ],
)
async def test_it_cannot_change_its_run(app, sql, drain, body, error):
    shop = plain(app)
    shop.step(on="end")(body)
    await shop.start("hi", conversation_id="c")
    with pytest.raises(StepMisuse, match=error):
        await drain()
    assert sql.states() == {"completed": 1, "discarded": 1}
    assert outline(await shop.messages("c")) == [("user", "hi"), ("assistant", "re: hi")]


async def test_its_job_has_its_options_and_the_runs_partition_meta_and_trace(app, sql, spans):
    shop = recording(app, step={"queue": "records", "timeout": 5, "priority": 8})

    @app.around_enqueue
    def stamp(jobs):
        yield [job.options(meta={"tenant": 7}) for job in jobs]

    async with app.running():
        run = await shop.start("hi", partition="acme")
        await until(lambda: sql("table endings"))
        await endings(sql)
        (root,) = await until(lambda: spans.named("invoke_agent"))
    (job,) = await app.jobs.list(worker="shop.on_end")
    assert (job.queue, job.priority, job.max_attempts) == ("records", 8, 3)
    assert job.meta == {"tenant": 7}
    assert sql("select partition, timeout from finished_jobs where id = %s", job.id) == [
        ("acme", 5)
    ]
    (span,) = spans.named("process shop.on_end")
    assert span.parent.span_id == root.context.span_id
    assert f"{span.context.trace_id:032x}" == (await run.info()).trace_id


@pytest.mark.slow
async def test_it_is_in_the_trace_of_a_run_that_no_node_had_begun(app, sql, drain, spans):
    shop = recording(app)
    await drain()
    await shop.start("running", conversation_id="c")
    await shop.send("c", "queued")
    await Conversations(app).cancel("c")
    async with app.running():
        await endings(sql)
        await until(lambda: len(spans.named("invoke_agent")) == 2)
    parents = [span.parent.span_id for span in spans.named("process shop.on_end")]
    assert sorted(parents) == sorted(run.context.span_id for run in spans.named("invoke_agent"))


def test_a_wrong_definition_is_refused(app):
    shop = plain(app)

    def swapped(ended: RunInfo, ctx: Context): ...

    for function in (lambda ctx: None, lambda ctx, ended, more: None, swapped):
        with pytest.raises(ConfigError, match=r"takes \(ctx: Context, ended: RunInfo\)"):
            shop.step(on="end")(function)
    for option, error in [("name", "takes no name="), ("unique", "cannot take unique=")]:
        with pytest.raises(ConfigError, match=error):
            shop.step(on="end", **{option: "x"})(lambda ctx, ended: None)
    shop.step(on="end")(lambda ctx, ended: None)
    with pytest.raises(ConfigError, match='already has a step with on="end"'):
        shop.step(on="end")(lambda ctx, ended: None)
