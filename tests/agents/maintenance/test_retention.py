import asyncio

import psycopg
import pytest

from stepwell import InvalidInput, NotFound
from stepwell.agents import Agent, Reply, ToolCall
from stepwell.agents.maintenance import retention
from stepwell.testing import ScriptedModel
from tests.agents.scripts import echo
from tests.support.waiting import until

IDS = "select id from conversations order by id"


def backdate(sql):
    sql("update conversations set created_at = created_at - interval '3 days'")
    sql("update runs set finished_at = finished_at - interval '3 days'")


async def converse(agent, *conversations):
    for conversation in conversations:
        await (await agent.start("Hi", conversation_id=conversation)).result(30)


async def test_only_the_agents_idle_conversations_go_and_in_batches(app, sql, monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 2)
    shop = Agent(app, "shop", model=ScriptedModel(echo), retention=2 * 86_400)
    other = Agent(app, "other", model=ScriptedModel(echo))
    async with app.running():
        await converse(shop, "a", "b", "c", "resumed", "z")
        await converse(other, "kept")
        backdate(sql)
        await converse(shop, "resumed")
        await until(
            lambda: sql("update cron_entries set next_at = now() - '1h'::interval returning 1")
        )
    async with app.running():
        await until(lambda: sql.column(IDS) == ["kept", "resumed"])
        await until(lambda: not sql("select from live_jobs"))

    assert list(app._core.cron_entries) == ["shop.prune"]
    for table in ("runs", "messages"):
        left = sql.column(f"select distinct conversation_id from {table} order by 1")
        assert left == ["kept", "resumed"]
    batches = sql.column("select result from jobs where worker = 'shop.prune'")
    assert (sum(batches), max(batches)) == (4, 2)
    with pytest.raises(NotFound):
        await shop.send("a", "Still there?")


async def test_a_conversation_stays_while_a_run_is_open_or_being_sent(app, url, sql):
    shop = Agent(app, "shop", model=ScriptedModel(echo))
    async with app.running():
        await converse(shop, "idle", "queued", "running", "sending")
    await shop.send("running", "More")
    first = await shop.send("queued", "More")
    await shop.send("queued", "And more")
    await first.cancel()
    backdate(sql)
    async with await psycopg.AsyncConnection.connect(url) as conn:
        await shop.send("sending", "More", conn=conn)
        assert sql("select * from prune_conversations('shop', 60, '', 10)") == [(1, None)]
    assert sql.column(IDS) == ["queued", "running", "sending"]


async def test_instructions_go_with_the_last_conversation_that_used_them(app, sql):
    shop = Agent(
        app, "shop", model=ScriptedModel(echo), instructions=lambda name: name, context=str
    )
    async with app.running():
        for name in ("gone", "lost", "reused"):
            await (await shop.start("Hi", context=name)).result(30)
        backdate(sql)
        await (await shop.start("Hi", context="reused")).result(30)

    after = ""
    while after is not None:
        after = sql.value("select reached from prune_conversations('shop', 600, %s, 1)", after)
    assert sql.column("select body ->> 'instructions' from setups") == ["reused"]


@pytest.mark.parametrize("keep", [0, -1, "a week"])
def test_a_retention_must_be_a_positive_duration(app, keep):
    with pytest.raises(InvalidInput, match="retention"):
        Agent(app, "shop", model=ScriptedModel(echo), retention=keep)


async def test_a_start_that_meets_the_pruner_begins_the_conversation_afresh(app, sql):
    shop = Agent(app, "shop", model=ScriptedModel(echo))
    async with app.running():
        await converse(shop, "a")
        with sql.connect() as pruning:
            pruning.execute("select from conversations for update")
            starting = asyncio.create_task(shop.start("Again", conversation_id="a"))
            blocked = "select from pg_stat_activity where %s = any(pg_blocking_pids(pid))"
            await until(lambda: sql(blocked, pruning.info.backend_pid))
            pruning.execute("select prune_conversations('shop', 0, '', 10)")
        await (await starting).result(30)
    assert [message.text for message in await shop.messages("a")] == ["Again", "You said: Again"]


async def test_a_key_that_is_used_again_brings_back_nothing_that_was_pruned(app, sql):
    def script(messages):
        return Reply("Wait.", [ToolCall("hang")]) if messages[0].text == "Old" else echo(messages)

    shop = Agent(app, "shop", model=ScriptedModel(script), retention=0.2)
    hanging = asyncio.Event()

    @shop.tool
    async def hang() -> None:
        hanging.set()
        await asyncio.Event().wait()

    async with app.running():
        old = await shop.start("Old", key="k")
        await hanging.wait()
        await app.queues.pause("agents")
        await old.cancel()
        sql("delete from live_jobs")  # As if another node had run the follow-up.
        await app.queues.resume("agents")
        await until(lambda: sql("select prune_conversations('shop', 0.2, '', 9)") and not sql(IDS))
        new = await shop.start("New", key="k")
        assert (new.id, (await new.result(10)).output) == (old.id, "You said: New")
