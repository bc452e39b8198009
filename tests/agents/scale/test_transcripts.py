"""A node reads each message about once, and a large transcript costs only its own run."""

import asyncio
import json
import secrets

import pytest

from stepwell.agents import Agent, Conversations, Reply, RunFailed, ToolCall
from stepwell.agents.runs import cache, memory, store
from stepwell.agents.runs.memory import Memory
from stepwell.runtime.app import core_of
from stepwell.testing import ScriptedModel
from tests.agents.scale.costs import assert_linear, rows_read
from tests.agents.scripts import echo

MIB = 2**20


def heard(messages):
    return " ".join(each.text[:3] for each in messages if each.role == "user")


@pytest.mark.slow
async def test_a_long_conversation_on_two_nodes(make_app, sql):
    async def work(n):
        one, two = (Agent(make_app(), "chat", model=ScriptedModel(echo)) for _ in "12")
        async with one.app.running(), two.app.running():
            run = await one.start("hello")
            for at in range(n):
                run = await one.send(run.conversation_id, f"m{at}")
                await run.result(30)

    await assert_linear(sql, work, 10, 60)


@pytest.mark.slow
async def test_large_runs_at_full_concurrency_are_read_once(app, sql):
    runs, turns = 100, 2
    arrived = asyncio.Barrier(runs)

    async def script(messages):
        await arrived.wait()
        return "done" if len(messages) > 2 * turns else Reply(tool_calls=[ToolCall("look", {})])

    agent = Agent(app, "reader", model=ScriptedModel(script))
    agent.tool(name="look")(lambda: "ok")
    async with app:
        started = [await agent.start("x" * MIB) for _ in range(runs)]
    async with app.running():
        for run in started:
            await run.result(100)
    assert (await rows_read(sql))["messages"] <= 4 * runs


@pytest.mark.parametrize("keys", [[None, None, None], ["a", "b", "c"]])
async def test_a_conversation_that_reuses_an_id_sees_nothing_of_the_deleted_one(
    app, make_app, keys
):
    here, elsewhere = (
        Agent(each, "chat", model=ScriptedModel(heard)) for each in (app, make_app())
    )

    async def say(agent, text, key):
        async with agent.app.running():
            run = await agent.start(text, conversation_id="c", key=key)
            return (await run.result(30)).output

    for key in keys[:2]:
        await say(here, "old", key)
    await Conversations(app).delete("c")
    for key in keys[:2]:
        await say(elsewhere, "new", key)
    assert await say(here, "now", keys[2]) == "new new now"


async def test_a_shared_load_leaves_large_messages_to_their_own_run(app, make_app):
    texts = [
        f"m{at} " + filler for at, filler in enumerate([secrets.token_hex(MIB), "x" * MIB, ""])
    ]
    agent = Agent(app, "chat", model=ScriptedModel(lambda _: "ok"))
    async with app.running():
        for text in texts:
            await (await agent.start(text, conversation_id="c")).result(30)

    def check(messages):
        return str([each.text for each in messages[:-1:2]] == texts)

    cold = Agent(make_app(), "chat", model=ScriptedModel(check))
    run = await cold.send("c", "and?")
    for start in (0, 1, 2):
        wanted = store.Wanted(run.id, start, None, 2**16, None, None)
        (loaded,) = await core_of(cold.app).database.run(store.load([wanted]))
        assert list(json.loads(loaded)["messages"]) == (["1"] if start == 1 else [])
    async with cold.app.running():
        assert (await run.result(30)).output == "True"


@pytest.mark.parametrize("text", [secrets.token_hex(MIB), "x" * 2 * MIB], ids=["dense", "sparse"])
async def test_a_transcript_past_the_limit_fails_only_its_run(app, monkeypatch, text):
    monkeypatch.setattr(cache, "MAX_TRANSCRIPT_BYTES", MIB)
    agent = Agent(app, "chat", model=ScriptedModel(echo))
    large, small = await agent.start(text), await agent.start("hi")
    async with app.running():
        with pytest.raises(RunFailed, match="begin a new conversation"):
            await large.result(30)
        assert (await small.result(30)).output == "You said: hi"


@pytest.mark.parametrize(("runs", "most_misses"), [(100, 0), (110, 0.3), (150, 0.7)])
def test_misses_grow_with_the_excess(runs, most_misses):
    kept, misses = Memory(), 0
    for step in range(21 * runs):
        misses += step >= runs and kept.get(step % runs) is None
        kept.put(step % runs, "run", memory.RECENT_BYTES // 100)
    assert misses <= most_misses * 20 * runs
    assert sum(kept.get(run) is not None for run in range(runs)) == 100


def test_what_is_no_longer_in_use_gets_little_memory(monkeypatch):
    kept = Memory()
    for run in range(1000):
        kept.put(run, "run", MIB)
    assert sum(kept.get(run) is not None for run in range(1000)) == 256 + 64

    monkeypatch.setattr(memory, "_RECENT_SECONDS", 0)
    kept.put("next", "run", MIB)
    assert sum(kept.get(run) is not None for run in range(1000)) == 64
