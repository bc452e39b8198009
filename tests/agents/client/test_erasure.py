"""Nothing of a deleted conversation stays in any row, and nothing of another goes with it."""

import asyncio
import json

import pytest

from stepwell import Next, Wait
from stepwell.agents import (
    Agent,
    Attachment,
    Budget,
    Context,
    Conversations,
    Message,
    ModelError,
    Reply,
    ToolCall,
)
from stepwell.testing import ScriptedModel
from tests.agents.scripts import calling, echo, open_approvals
from tests.agents.visibility.witness import ended
from tests.support.dump import TABLES, tables_holding
from tests.support.history import add_history
from tests.support.waiting import until

MARKER = "JaneDoe"

# A new table belongs in one of these. If it can hold anything of a conversation, have `Desk` put
# the marker there.
MARKED = {
    *["conversations", "runs", "messages", "drafts", "approvals", "accounts", "reservations"],
    *["setups", "setup_uses", "awaited_calls", "live_jobs", "finished_jobs", "recorded_outcomes"],
    *["signals", "waits", "subject_signals", "sequences", "turns", "model_calls", "join_results"],
    *["ledger_entries", "charges", "emitted", "unanswered_turns", "trial_turns"],
}
NOTHING_OF_A_CONVERSATION = {
    *["migrations", "installed_functions", "churning_tables", "retention", "queues"],
    *["unlinked_history", "ended_spans"],  # A span loses its run's id: see test_run_span.py.
    *["unmarked_conversations", "trials"],
    "conversation_changes",  # It has hashes, for some seconds: see test_changes.py.
    *["nodes", "leader", "published_workers", "cron_entries", "wakeups", "tallies"],
    *["activity", "storage_samples", "previews", "ended_sessions", "caps", "ledger_retention"],
    *["unique_keys", "countdowns", "workflows", "workflow_jobs", "dependencies", "ended_joins"],
}


class Desk:
    """Agents that put their context wherever they can. A message lists the tools to call."""

    def __init__(self, app):
        self.app = app
        self.stuck = asyncio.Queue()
        self.front, self.back, self.helper, self.clerk = (
            Agent(
                app,
                name,
                model=ScriptedModel(self.script, max_tokens=100),
                context=str,
                instructions=lambda user, name=name: f"You are {name}, and talk to {user}.",
                budget=Budget(tokens=10**6),
            )
            for name in ("front", "back", "helper", "clerk")
        )
        self.front.hand_off_to(self.back)
        self.back.delegate_to(self.helper)
        self.back.delegate_to(self.clerk)
        self.add_steps(self.front)
        self.add_tools(self.back)

    async def script(self, messages):
        user, *names = next(m.text for m in reversed(messages) if m.role == "user").split()
        if names == ["refuse"]:
            raise ModelError("not today", status=400)
        if names == ["stream"]:
            yield f"Dear {user}, "
            await asyncio.Event().wait()
        elif names and messages[-1].text.startswith((user, "Found")):
            request = {} if names == ["transfer_to_back"] else {"request": f"{user} stream"}
            yield Reply(tool_calls=[ToolCall(name, request) for name in names])
        else:
            yield f"Goodbye, {user}."

    def add_steps(self, agent):
        @agent.step(on="message")
        async def guard(ctx: Context[str]) -> Next:
            user = ctx.context
            return Next(retrieve.new(user).options(tags=[user], meta={"user": user}))

        @agent.step
        async def retrieve(ctx: Context[str], query: str) -> Next:
            await ctx.job.save_checkpoint(query)
            ctx.emit(query)
            await ctx.complete([Message.user(query)])
            ctx.append(Message.note(f"Found {query}."))
            return Next(agent.turn.new())

        @self.clerk.step(on="message")
        async def put_off(ctx: Context[str]) -> Next:
            return Next(self.clerk.turn.new().options(sequence=ctx.context, delay=3600))

    def add_tools(self, agent):
        @agent.tool(max_attempts=1)
        async def fail(ctx: Context[str], request: str) -> str:
            raise LookupError(request)

        @agent.tool(backoff=lambda *_: 3600)
        async def retry(ctx: Context[str], request: str) -> str:
            raise LookupError(request)

        @agent.tool
        async def hear(ctx: Context[str], request: str) -> str | Wait:
            signal = await ctx.signal(f"news for {ctx.context}", timeout=3600)
            return signal if isinstance(signal, Wait) else signal.payload

        @agent.tool
        async def wait(ctx: Context[str], request: str) -> Wait:
            return await ctx.signal(f"more for {ctx.context}", timeout=3600)

        @agent.tool(approval=True)
        async def pay(request: str) -> str:
            return request

        @agent.tool
        async def hang(ctx: Context[str], request: str) -> str:
            await ctx.job.save_checkpoint(request)
            await ctx.job.set_progress(request)
            self.stuck.put_nowait(ctx.job)
            try:
                await asyncio.Event().wait()
            finally:
                raise LookupError(request)

    async def converse(self, user):
        """Leaves a conversation whose runs have all ended."""
        text = Message.user(
            f"{user} transfer_to_back", [Attachment.from_url(f"https://shop.test/{user}.png")]
        )
        run = await self.front.start(text, context=user, conversation_id=user, owner=user, key=user)
        await run.result(30)
        await self.app.signals.send(f"news for {user}", f"Paid by {user}")
        run = await self.front.send(user, f"{user} fail hear pay")
        (approval,) = await open_approvals(self.front, 1, user)
        await self.front.deny(approval.id, f"not for {user}", by=user)
        await run.result(30)


async def test_a_marker_in_every_place_is_in_none_after_delete(app, sql):
    desk = Desk(app)
    async with app.running():
        await desk.converse(MARKER)
        await ended(await desk.front.send(MARKER, f"{MARKER} refuse"))
        await (await desk.back.try_on()).report(30)
        calls = "retry wait pay hang hang helper clerk" + " wait" * 40
        await desk.front.send(MARKER, f"{MARKER} {calls}")
        committed, _ = await desk.stuck.get(), await desk.stuck.get()
        await open_approvals(desk.front, 1)
        sql(
            "insert into recorded_outcomes (job_id, outcomes, replies, jobs)"
            " select id, jsonb_build_object(id, %s::jsonb || jsonb_build_object('token', token)),"
            " '{}', '[]' from live_jobs where id = %s",
            json.dumps({"kind": "completed", "result": json.dumps(MARKER)}),
            committed.id,
        )
        sql(
            "select finish(jsonb_build_object(ids[1], %s::jsonb), false)"
            " from (select jsonb_build_object('worker', 'absent', 'args', '{}', 'subject', subject)"
            "       from live_jobs where id = %s) given (job),"
            " insert_jobs(join_jobs(jsonb_build_array(job), job), false)",
            json.dumps({"kind": "completed", "result": json.dumps(MARKER)}),
            committed.id,
        )
        await until(lambda: sql.states().get("retryable") and tables_holding(sql, MARKER) == MARKED)

        await Conversations(app).delete(MARKER)
        assert tables_holding(sql, MARKER) == set()
    assert tables_holding(sql, MARKER) == set()
    assert sql("select from jobs") == []
    assert set(sql.column(TABLES)) == MARKED | NOTHING_OF_A_CONVERSATION


async def test_retention_leaves_as_little_and_spares_other_conversations(make_app, sql):
    app = make_app(grace=0.01)
    desk = Desk(app)
    async with app.running():
        await desk.converse(MARKER)
        await desk.converse("Bob")
        run = await desk.front.send(MARKER, f"{MARKER} helper")
        await until(lambda: sql("select from drafts"))
    await run.cancel(f"{MARKER} left")  # Its follow-ups stay live.
    bobs = tables_holding(sql, "Bob")
    for table, time in [("conversations", "created_at"), ("runs", "finished_at")]:
        sql(f"update {table} set {time} = {time} - interval '1 day' where id not like 'Bob%%'")

    assert sql("select * from prune_conversations('front', 3600, '', 10)") == [(1, None)]
    assert tables_holding(sql, MARKER) == set()
    assert tables_holding(sql, "Bob") == bobs >= {"setups", "finished_jobs", "signals"}


async def test_what_conversations_share_goes_with_the_last_and_a_fork_stays(app, sql):
    model = ScriptedModel(calling(("hear", {})))
    shop = Agent(app, "shop", model=model, context=str, instructions=lambda team: f"Serve {team}.")

    @shop.tool
    async def hear(ctx: Context[str]) -> str:
        return (await ctx.signal("opening", timeout=3600)).payload

    await app.signals.send("opening", "We are open")
    async with app.running():
        for name in ("a", "b"):
            await (await shop.start("Hi", context="acme", conversation_id=name)).result(30)
        copy, whole = await shop.fork("a"), await shop.messages("a")
        await Conversations(app).delete("a")
        assert sql("select from setups, signals") == [()]
        await Conversations(app).delete("b")
        assert sql("select from signals") == []
        assert (await Conversations(app).turn(copy, 1)).request.instructions == "Serve acme."

        assert await shop.messages(copy) == whole
        await app.signals.send("opening", "Open again")
        assert (await (await shop.send(copy, "Hi")).result(30)).output == "Open again"
    assert sql.column("select body ->> 'instructions' from setups") == ["Serve acme."]
    await Conversations(app).delete(copy)
    assert sql("select from setups") == []


@pytest.mark.parametrize("first", ["use", "release"])
async def test_a_snapshot_that_is_used_as_its_last_conversation_goes_is_kept(sql, first):
    release = "set constraints all immediate; delete from conversations"
    calls = ["select use_setup('new', 'h', '{}')", release]
    held, waiting = calls if first == "use" else reversed(calls)
    sql("insert into conversations (id, agent) values ('old', 'shop')")
    sql("select use_setup('old', 'h', '{}')")
    with sql.connect() as one, sql.connect(autocommit=True) as other:
        one.execute(held)
        second = asyncio.create_task(asyncio.to_thread(other.execute, waiting))
        await until(lambda: sql.value("select pg_blocking_pids(%s)", other.info.backend_pid))
        one.commit()
        await second
    assert sql("select hash, conversation_id from setups join setup_uses using (hash)") == [
        ("h", "new")
    ]


def test_conversations_that_share_a_snapshot_neither_write_nor_lock_it(sql):
    sql("select use_setup('first', 'h', '{}')")
    before = sql("select xmin::text, xmax::text from setups")
    for name in "abc":
        sql("select use_setup(%s, 'h', '{}')", name)
    assert sql("select xmin::text, xmax::text from setups") == before


async def test_delete_reads_only_the_conversations_own_rows(app, sql):
    shop = Agent(app, "shop", model=ScriptedModel(echo), instructions="Be brief.")
    async with app.running():
        await (await shop.start("Hi", conversation_id="c")).result(30)
    add_history(sql, 2000, "1 day")
    sql("""
        update finished_jobs set subject = 'other.' || id where worker = 'work';
        select enqueue('work', queue => 'other') from generate_series(1, 200);
        insert into setup_uses (conversation_id, hash)
        select n, hash from setups, generate_series(1, 2000) n
    """)
    with sql.connect() as conn:
        conn.execute("select delete_conversation('c', false)")
        (read,) = conn.execute(
            "select sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) from pg_stat_xact_user_tables"
        ).fetchone()
    assert read < 100
    assert sql.column("select distinct worker from jobs") == ["work"]


@pytest.mark.slow
async def test_deletes_that_race_with_busy_runs_leave_nothing(make_app, sql):
    def shop_on(app):
        calls = [ToolCall("fail", {}), ToolCall("helper", {"request": MARKER})] * 2
        model = ScriptedModel(lambda _: Reply(tool_calls=calls))
        shop = Agent(
            app, "shop", model=model, context=str, instructions=lambda user: user, max_turns=1000
        )

        shop.delegate_to(Agent(app, "helper", model=ScriptedModel(echo), context=str))

        @shop.tool(max_attempts=1)
        async def fail(ctx: Context[str]) -> str:
            await ctx.job.save_checkpoint(ctx.context)
            raise LookupError(ctx.context)

        return shop

    async def churn(shop, name):
        for length in [1, 2, 3, 6, 7, 8] * 2:
            await shop.start("Go", context=MARKER, conversation_id=name, key="k")

            async def is_long(length=length):
                return len(await shop.messages(name)) >= length

            await until(is_long)
            await Conversations(shop.app).delete(name)

    one, two = shop_on(make_app()), shop_on(make_app())
    async with one.app.running(), two.app.running():
        await asyncio.gather(
            *[churn(shop, f"{shop is one}{n}") for shop in (one, two) for n in range(3)]
        )
    assert tables_holding(sql, MARKER) == set()
    assert sql("select from jobs") == []


@pytest.mark.parametrize(
    ("holding", "then"),
    [
        # As a sub-agent's model call does, and as a decision on an approval does.
        ("select from accounts for no key update", "select from runs for key share nowait"),
        (
            "select from conversations for no key update",
            "select from live_jobs where awaiting is not null for update nowait",
        ),
    ],
)
async def test_a_delete_that_waits_holds_nothing_that_the_holder_needs_next(
    app, sql, holding, then
):
    agent = Agent(app, "shop", model=ScriptedModel(calling(("pay", {}))), budget=Budget())
    agent.tool(name="pay", approval=True)(lambda: "paid")
    async with app.running():
        await agent.start("hi", conversation_id="c")
        await until(lambda: sql("select from live_jobs where awaiting is not null"))
    with sql.connect() as holder:
        assert holder.execute(holding).rowcount == 1
        deleting = asyncio.create_task(Conversations(app).delete("c"))
        blocked = "select from pg_stat_activity where %s = any(pg_blocking_pids(pid))"
        await until(lambda: sql(blocked, holder.info.backend_pid))
        assert holder.execute(then).rowcount == 1
    await deleting
    assert sql("table runs") == []
