"""A durable agent's tools inside their jobs, and in a user's tests."""

import asyncio

import pydantic_ai
import pytest
from pydantic_ai import ModelRetry, RunContext

from stepwell import Wait
from stepwell.agents import Budget, Message, RunFailed, ToolError
from stepwell.pydantic_ai import current_context, durable
from tests.agents.scripts import calling, echo
from tests.pydantic_ai.agents.serving import served
from tests.support.draining import drain
from tests.support.waiting import until

__all__ = ["served"]

INSERT = "insert into under_test.made values (%s)"
DEADLOCK = "do $$ begin raise 'as if' using errcode = 'deadlock_detected'; end $$"
TROUBLE = {"deadlock": DEADLOCK, "lost": "select pg_terminate_backend(pg_backend_pid())"}
ERRORS = {"retry": ModelRetry, "told": ToolError, "crash": ValueError}


@pytest.mark.parametrize("is_async", [True, False])
async def test_a_tools_writes_commit_once_and_only_with_its_result(app, served, sql, is_async):
    troubles = dict(TROUBLE)

    async def awaiting(how: str) -> str:
        conn = await current_context().transaction()
        await conn.execute(INSERT, [how])
        await conn.execute(troubles.pop(how, "select"))
        return ending(how)

    def blocking(how: str) -> str:
        conn = current_context().transaction_sync()
        conn.execute(INSERT, [how])
        conn.execute(troubles.pop(how, "select"))
        return ending(how)

    def ending(how):
        if how in ERRORS:
            raise ERRORS[how]("no")
        return "written"

    def script(messages):
        return calling(("write", {"how": messages[0].text}))(messages)

    sql("create table made (how text)")
    tool = pydantic_ai.Tool(awaiting if is_async else blocking, name="write")
    agent = durable(app, "writer", pydantic_ai.Agent(served(script), tools=[tool]))
    runs = {how: await agent.start(how) for how in ("well", *TROUBLE, *ERRORS)}
    await drain(app, scheduled=True, raise_errors=False)
    assert sorted(sql.column("select how from made")) == ["deadlock", "lost", "well"]
    assert [how for how, run in runs.items() if (await run.info()).state != "completed"] == [
        "crash"
    ]


async def test_a_tools_exception_is_retried_only_as_often_as_max_attempts_says(app, served):
    attempts = []

    async def fetch(works_at: int) -> str:
        attempts.append((works_at, attempt := current_context().attempt))
        if attempt < works_at:
            raise ConnectionError("down")
        return "fetched"

    def script(messages):
        return calling(("fetch", {"works_at": int(messages[0].text)}))(messages)

    theirs = pydantic_ai.Agent(served(script), tools=[fetch])
    agent = durable(app, "fetcher", theirs, tool_options={"*": {"max_attempts": 2}})
    second, third = await agent.start("2"), await agent.start("3")
    await drain(app, scheduled=True, raise_errors=False)
    assert sorted(attempts) == [(2, 1), (2, 2), (3, 1), (3, 2)]
    assert (await second.result(timeout=30)).output == "fetched"
    with pytest.raises(RunFailed, match="ConnectionError: down"):
        await third.result(timeout=30)


async def test_a_tool_waits_for_a_signal_and_asks_the_model_within_the_budget(app, served, sql):
    theirs = pydantic_ai.Agent(
        served(lambda m: (calling(("ask", {})) if m[0].text == "Go" else echo)(m))
    )

    @theirs.tool
    async def ask(ctx: RunContext) -> str:
        job = current_context()
        signal = await job.signal("stock", timeout=60)
        if isinstance(signal, Wait):
            return signal
        return (await job.complete([Message.user(signal.payload)])).text

    agent = durable(app, "asker", theirs)
    async with app.running():
        run = await agent.start("Go", budget=Budget(tokens=100_000))
        await until(lambda: sql.value("select count(*) from jobs where awaiting is not null"))
        await app.signals.send("stock", "Three")
        result = await run.result(timeout=30)
    assert result.output == "You said: Three"
    assert sql("select count(*), sum(input_tokens + output_tokens) from model_usage") == [
        (3, (await run.spent()).tokens)
    ]


async def test_a_tool_that_times_out_is_tried_again_and_then_reported(app, served):
    attempts = []

    async def hang() -> None:
        attempts.append(current_context().attempt)
        await asyncio.Event().wait()

    theirs = pydantic_ai.Agent(served(calling(("hang", {}))), tools=[hang])
    options = {"hang": {"timeout": 0.3, "max_attempts": 2}}
    run = await durable(app, "slow", theirs, tool_options=options).start("Go")
    await drain(app, scheduled=True, raise_errors=False)
    assert "the tool failed (TimeoutError)" in (await run.result(timeout=30)).output
    assert attempts == [1, 2]


async def test_tools_from_adds_a_toolset_beside_the_agents_own_tools(app, served):
    theirs = pydantic_ai.Agent(served(calling(("near", {}), ("far", {}))))
    theirs.tool_plain(name="near")(lambda: "near")
    agent = durable(app, "both", theirs)
    toolset = pydantic_ai.FunctionToolset(id="others", instructions="Far is far.")
    toolset.tool_plain(name="far")(lambda: "far")
    agent.tools_from(toolset)
    run = await agent.start("Go")
    await drain(app)
    assert (await run.result(timeout=30)).output == "near | far"
    assert all("Far is far." in str(request) for request in served.servers[0].requests)
