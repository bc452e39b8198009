import asyncio
import json
from decimal import Decimal

import pytest

from stepwell import InvalidInput, NotFound
from stepwell.agents import Agent, Conversations, Message, Price, RunFailed
from stepwell.testing import ScriptedModel
from tests.agents.scripts import calling, echo, open_approvals
from tests.support.waiting import until


async def test_pages_are_newest_first_and_miss_nothing(app, sql):
    shop, other = (Agent(app, name, model=ScriptedModel(echo)) for name in ("shop", "other"))
    for n in range(5):
        await shop.start(f'"{n}"\x00' + "é" * 2000, conversation_id=f"a_{n}")
    await other.start("hi")
    sql("update conversations set created_at = '2020-01-01' where id < 'a_4' and agent = 'shop'")

    conversations, seen, before = Conversations(app), [], None
    while page := await conversations.list(agent="shop", limit=2, before=before):
        seen, before = seen + page, page[-1].cursor
    assert [each.id for each in seen] == [f"a_{n}" for n in (4, 3, 2, 1, 0)]
    assert seen[0].title == '"4"\x00' + "é" * 116
    assert len(await asyncio.to_thread(conversations.list_sync)) == 6
    with pytest.raises(InvalidInput, match="cursor of a conversation"):
        await conversations.list(before="yesterday")


async def test_a_conversation_is_shown_and_exported_with_its_steps(app):
    prices = {"scripted": Price(input=1, output=2)}
    agent = Agent(app, "shop", model=ScriptedModel(calling(("pay", {}))), prices=prices)
    agent.tool(name="pay", approval=True)(lambda: "paid")
    conversations = Conversations(app)
    async with app.running():
        run = await agent.start("go", conversation_id="c")
        (approval,) = await open_approvals(conversations, 1)
        (listed,) = await conversations.list()
        assert (listed.state, listed.pending_approvals) == ("running", 1)
        assert (await run.info()).steps[-1].finished_at is None
        await conversations.approve(approval.id)
        result = await conversations.run(run.id).result(timeout=30)

    (info,) = (await conversations.get("c")).runs
    first, _, last = info.steps
    assert [step.name for step in info.steps] == ["turn", "pay", "turn"]
    assert sum(first.tokens + last.tokens) == result.usage.total_tokens
    assert first.dollars + last.dollars == (await run.spent()).dollars > Decimal(0)
    exported = json.loads(json.dumps(await conversations.export("c")))
    assert list(map(Message.from_json, exported["messages"])) == await agent.messages("c")
    assert (exported["runs"][0]["output"], exported["approvals"][0]["tool"]) == ("paid", "pay")


async def test_cancel_ends_the_queued_runs_too(app):
    agent = Agent(app, "shop", model=ScriptedModel(echo))
    runs = [await agent.start(text, conversation_id="c") for text in "abc"]
    assert [await Conversations(app).cancel("c") for _ in range(2)] == [3, 0]
    for run in runs:
        with pytest.raises(RunFailed, match="cancelled"):
            await run.result(timeout=30)
    assert [message.text for message in await agent.messages("c")] == ["a"]


async def test_delete_leaves_nothing_of_a_busy_conversation(app, sql):
    agent = Agent(app, "shop", model=ScriptedModel(calling(("pay", {}))), prices={})
    agent.tool(name="pay", approval=True)(lambda: "paid")
    conversations = Conversations(app)
    async with app.running():
        await agent.start("go", conversation_id="c")
        await open_approvals(agent, 1)
        await conversations.delete("c")
        await until(lambda: not sql("select from live_jobs"))

    for table in ("conversations", "runs", "messages", "approvals", "accounts"):
        assert sql(f"select from {table}") == []
    for call in (conversations.get, conversations.delete, conversations.cancel):
        with pytest.raises(NotFound):
            await call("c")


@pytest.mark.slow
async def test_a_key_that_is_used_again_brings_back_nothing_that_was_deleted(make_app, sql):
    def script(messages):
        return (calling(("look", {})) if messages[0].text == "Old" else echo)(messages)

    one, two = (Agent(make_app(), "shop", model=ScriptedModel(script)) for _ in range(2))
    for agent in (one, two):
        agent.tool(name="look", queue="tools")(lambda: "seen")
    async with one.app.running(["agents"]):
        old = await one.start("Old", key="k")
        await until(lambda: "completed" in sql.states())
    async with two.app.running():  # So the first never learns that the run has ended.
        await old.result(timeout=30)
    await Conversations(two.app).delete(old.conversation_id)
    async with one.app.running():
        new = await one.start("New", key="k")
        assert (new.id, (await new.result(timeout=30)).output) == (old.id, "You said: New")
