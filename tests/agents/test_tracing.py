import asyncio

import pytest
from opentelemetry import trace

from stepwell.agents import Agent, RunFailed
from stepwell.testing import ScriptedModel
from tests.agents.scripts import calling
from tests.support.waiting import until


def shop(app):
    agent = Agent(app, "shop", model=ScriptedModel(calling(("lookup", {"order": "private"}))))

    @agent.tool
    async def lookup(order: str) -> str:
        return order

    return agent


async def test_a_run_is_one_wide_trace_that_links_to_its_caller(app, spans, metrics):
    agent = shop(app)
    async with app.running():
        with trace.get_tracer("test").start_as_current_span("request"):
            run = await agent.start("private")
        result = await run.result(timeout=30)

    (send,), (root,) = map(spans.named, ["send", "invoke_agent shop"])
    steps, chats, (call,) = map(spans.named, ["process", "chat", "execute_tool"])
    start, tool, turn = steps
    assert [step.name for step in steps] == [
        "process shop.start",
        "process shop.tool.lookup",
        "process shop.turn",
    ]
    assert root.parent is None
    assert [link.context.span_id for link in root.links] == [send.context.span_id]
    assert {span.parent.span_id for span in [start, call, turn]} == {root.context.span_id}
    assert [step.links[0].context.span_id for step in steps] == [
        span.context.span_id for span in [send, *steps[:2]]
    ]
    assert [chat.parent.span_id for chat in chats] == [start.context.span_id, turn.context.span_id]
    assert tool.parent.span_id == call.context.span_id
    for span in (call, *chats):
        assert span.attributes["gen_ai.conversation.id"] == run.conversation_id
    assert root.attributes["stepwell.run.id"] == run.id
    assert root.attributes["stepwell.run.input_tokens"] == result.usage.input_tokens
    assert "private" not in str([dict(span.attributes) for span in spans.named()])
    assert [point.count for point in metrics.points("gen_ai.invoke_agent.duration")] == [1]


async def test_a_client_that_exports_nothing_leaves_no_orphan(app, request):
    agent = shop(app)
    run = await agent.start("hi")
    exported = request.getfixturevalue("spans")
    async with app.running():
        await run.result(timeout=30)

    known = {span.context.span_id for span in exported.named()}
    assert [span.name for span in exported.named() if span.parent is None] == ["invoke_agent shop"]
    assert all(span.parent.span_id in known for span in exported.named() if span.parent)


async def test_a_cancelled_run_is_closed_once(app, sql, spans):
    agent = Agent(app, "shop", model=ScriptedModel(calling(("hang", {}), ("hang", {}))))

    @agent.tool
    async def hang() -> None:
        await asyncio.Event().wait()

    async with app.running():
        run = await agent.start("hi")
        await until(lambda: sql.states().get("completed") and sql.states().get("executing") == 2)
        await run.cancel()
        with pytest.raises(RunFailed):
            await run.result(timeout=30)
        await until(lambda: sql.value("select count(*) from live_jobs") == 0)

    (root,) = spans.named("invoke_agent")
    assert root.attributes["stepwell.run.state"] == "cancelled"
    calls = {span.context.span_id for span in spans.named("execute_tool hang")}
    assert len(calls) == 2
    assert {span.parent.span_id for span in spans.named("process")} == {
        root.context.span_id
    } | calls
