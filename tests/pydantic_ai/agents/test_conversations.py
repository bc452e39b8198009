"""A durable agent's conversations: what readers get, approvals, stopping and going on."""

import asyncio
import json

import pydantic_ai
import pytest
from pydantic import BaseModel
from pydantic_ai import ModelRetry, Tool

from stepwell import Next
from stepwell.agents import Context, Finish, Message, Reply, ToolCall
from stepwell.pydantic_ai import current_context, durable
from stepwell.web import User, chat, dashboard
from tests.agents.scripts import (
    assert_each_call_has_one_result,
    calling,
    open_approvals,
    outline,
)
from tests.chat import requests as chatting
from tests.pydantic_ai.agents.serving import served
from tests.support.draining import drain
from tests.support.waiting import until
from tests.web.conftest import serving

__all__ = ["served"]


def track(order: str) -> str:
    current_context().emit({"tracking": order})
    return f"{order} is on its way"


def audit() -> str:
    raise ModelRetry("SECRET retry")


def refund(cents: int) -> str:
    return f"refunded {cents}"


def recalling(messages):
    return " / ".join(each.text for each in messages if each.text)


async def all_events(run, audience):
    return [event async for event in run.events(audience=audience)]


async def test_text_streams_to_end_users_unless_the_agent_may_yet_reject_it(app, served, sql):
    seen = asyncio.Event()
    loop = asyncio.get_running_loop()

    def script(messages):
        yield "Hello, "
        asyncio.run_coroutine_threadsafe(seen.wait(), loop).result(30)
        yield "world."

    agent = durable(app, "streaming", pydantic_ai.Agent(served(script)))
    async with app.running():
        pieces = []
        async for event in (await agent.start("Go")).events(audience="user"):
            if event.type == "text":
                pieces.append(event.text)
                seen.set()
    assert pieces == ["Hello, ", "world."]


class Verdict(BaseModel):
    text: str


@pytest.mark.parametrize("output_type", [str, Verdict])
async def test_end_users_get_only_what_is_theirs(app, served, output_type):
    def answer(text):
        if output_type is str:
            return text
        return Reply("SECRET aside", [ToolCall("final_result", {"text": text})])

    def script(messages):
        match sum(each.role == "assistant" for each in messages):
            case 0:
                calls = [ToolCall("track", {"order": "7"}), ToolCall("audit"), ToolCall("SECRET")]
                return Reply("SECRET musing", calls)
            case 1:
                return answer("SECRET draft")
            case 2:
                return answer("Soon.")
        return Reply("", [ToolCall("crash")])

    def crash() -> None:
        raise RuntimeError("SECRET exception")

    theirs = pydantic_ai.Agent(
        served(script),
        output_type=output_type,
        system_prompt="SECRET system",
        instructions="SECRET instructions",
        tools=[track, audit, crash],
    )

    @theirs.output_validator
    def check(output):
        if "draft" in str(output):
            raise ModelRetry("SECRET objection")
        return output

    agent = durable(app, "shop", theirs, tool_options={"*": {"show": True}})
    first = await agent.start("Where is it?")
    second = await agent.send(first.conversation_id, "And now?")
    await drain(app)

    async with app:
        events = [e for run in (first, second) for e in await all_events(run, "user")]
        readers = [e for run in (first, second) for e in await all_events(run, "operator")]
        messages = await agent.messages(first.conversation_id, audience="user")
    assert "SECRET" not in repr([events, messages])
    assert [each.data for each in events if each.type == "data"] == [{"tracking": "7"}]
    assert [each.text for each in messages if each.text] == [
        "Where is it?",
        "7 is on its way",
        "Soon." if output_type is str else '{"text":"Soon."}',
        "And now?",
    ]
    sent = json.dumps([each.to_json() for each in readers])
    assert not any(word in sent for word in ("system", "instructions", "exception", '"loop"'))
    assert (await second.info()).reason == "step"


async def test_approvals_are_edited_expire_and_are_superseded(app, served):
    def script(messages):
        if len(messages) == 1:
            return Reply("", [ToolCall(messages[0].text, {"cents": 900})])
        return recalling(messages[2:])

    tools = [Tool(refund, name=name, requires_approval=True) for name in ("refund", "hasty")]
    options = {"refund": {"approver": "user"}, "hasty": {"approval_timeout": 0.05}}
    agent = durable(
        app, "shop", pydantic_ai.Agent(served(script), tools=tools), tool_options=options
    )
    async with app.running():
        edited, superseded, expired = [await agent.start(n) for n in ("refund", "refund", "hasty")]
        [approval] = await open_approvals(agent, 1, edited.conversation_id)
        assert (approval.approver, approval.arguments) == ("user", {"cents": 900})
        with pytest.raises(Exception, match="cents"):
            await agent.approve(approval.id, arguments={"cents": "many"})
        await agent.approve(approval.id, arguments={"cents": 5})
        await open_approvals(agent, 1, superseded.conversation_id)
        await agent.send(superseded.conversation_id, "Never mind")
        outputs = [(await run.result(timeout=30)).output for run in (edited, superseded, expired)]
    assert outputs == [
        "refunded 5",
        "Not run: the user sent a new message instead of approving the call. / Never mind",
        "Not run: nobody approved the call in time.",
    ]


PHASES = ["the first request", "a call", "between batches", "an approval", "the last request"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["cancel", "resume", "interrupt", "steer", "fork"])
async def test_a_conversation_goes_on_after_it_was_stopped_in_any_phase(app, served, sql, how):
    """A conversation's first message names the phase in which it waits."""
    loop, go_on = asyncio.get_running_loop(), asyncio.Event()
    waiting, ran = set(), []

    async def wait_in(phase, prompt):
        if phase == prompt and phase not in waiting:
            waiting.add(phase)
            await go_on.wait()

    def script(messages):
        prompt, has_called = messages[0].text, any(each.role == "tool" for each in messages)
        if messages[-1].text.endswith("Next"):
            return "Next it is."
        yield "Well, "
        phase = "the last request" if has_called else "the first request"
        asyncio.run_coroutine_threadsafe(wait_in(phase, prompt), loop).result()
        names = ["look", "pay", *["refund"] * (prompt == "an approval")]
        yield "done." if has_called else Reply("", [ToolCall(name) for name in names])

    def streaming(messages):
        return "Next it is." if messages[-1].text.endswith("Next") else script(messages)

    async def look(ctx: pydantic_ai.RunContext) -> str:
        ran.append((ctx.prompt, ctx.tool_name))
        await wait_in("a call", ctx.prompt)
        return ctx.tool_name

    tools = [
        look,
        Tool(look, name="pay", sequential=True),
        Tool(look, name="refund", requires_approval=True),
    ]
    theirs = pydantic_ai.Agent(served(streaming), system_prompt="Be kind.", tools=tools)
    agent = durable(app, "shop", theirs)

    @app.around_run
    async def hold(job, call_next):
        if job.worker == "shop.next_calls":
            await wait_in("between batches", job.partition)
        return await call_next()

    async def stop(run):
        conversation = run.conversation_id
        if how in ("interrupt", "steer"):
            return await agent.send(conversation, "Next", if_busy=how)
        await run.cancel("enough")
        if how == "resume":
            return await agent.resume(run.id)
        return await agent.send(
            await agent.fork(conversation) if how == "fork" else conversation, "Next"
        )

    async with app.running():
        runs = [await agent.start(phase, partition=phase) for phase in PHASES]
        await open_approvals(agent, 1)
        await until(lambda: len(waiting) == len(PHASES) - 1)
        sequels = [await stop(run) for run in runs]
        go_on.set()
        for sequel in sequels:
            expected = "Well, done." if how == "resume" else "Next it is."
            assert (await sequel.result(timeout=30)).output == expected
            again = await agent.send(sequel.conversation_id, "Next")
            assert (await again.result(timeout=30)).output == "Next it is."
            assert_each_call_has_one_result(await agent.messages(sequel.conversation_id))

    assert len(ran) == len(set(ran))
    for request in served.servers[0].requests:
        system = [each["content"] for each in request["messages"] if each["role"] == "system"]
        assert system == ["Be kind."]
        assert sum(each["content"] in PHASES for each in request["messages"]) == 1, request


async def test_steps_guard_the_message_check_the_answer_and_follow_the_end(app, served):
    agent = durable(app, "shop", pydantic_ai.Agent(served(recalling), system_prompt="Be kind."))
    ended = []

    @agent.step(on="message")
    async def guard(ctx: Context) -> Next | Finish:
        verdict = await ctx.complete((await ctx.messages())[-1:])
        if verdict.text == "Rude":
            return Finish("No.")
        ctx.append(Message.note("Fact"))
        return Next(agent.turn.new())

    @agent.step(on="answer")
    async def check(ctx: Context) -> Next | Finish:
        if "Again" not in (await ctx.messages())[-1].text:
            ctx.append(Message.note("Again"))
            return Next(agent.turn.new())
        return Finish()

    @agent.step(on="end")
    async def record(ctx: Context, run) -> None:
        ended.append(run.output)

    first = await agent.start("Rude")
    for prompt in ("One", "Rude", "Two"):
        await agent.send(first.conversation_id, prompt)
    await drain(app)
    assert "Rude" not in "".join(ended)
    assert (ended[0], ended[2]) == ("No.", "No.")
    said = outline(await agent.messages(first.conversation_id, audience="user"))
    assert [text for role, text in said if role == "assistant"] == ended
    last = served.servers[0].requests[-1]["messages"]
    assert [each["role"] for each in last].count("assistant") == 1, last


async def test_the_chat_endpoint_and_the_dashboard_show_a_conversation(app, served):
    script = calling(("track", {"order": "7"}), ("refund", {"cents": 5}))
    tools = [track, Tool(refund, requires_approval=True)]
    theirs = pydantic_ai.Agent(served(script), tools=tools, system_prompt="SECRET")
    agent = durable(app, "shop", theirs, tool_options={"refund": {"approver": "user"}})
    async with (
        app.running(),
        serving(chat(agent, auth=lambda request: User("ann"))) as web,
        serving(dashboard(app, auth="loopback")) as ops,
    ):
        thread = {"threadId": "one", "runId": "r"}
        asked = await web.post(
            "ag-ui", json={**thread, "messages": [{"id": "m", "role": "user", "content": "Go"}]}
        )
        [approval] = await agent.approvals()
        yes = {"interruptId": approval.id, "status": "resolved", "payload": {"approved": True}}
        answered = await web.post("ag-ui", json={**thread, "messages": [], "resume": [yes]})
        history = await chatting.history(web, "one")
        stream = await web.get("one/stream")
        page = await ops.get(f"conversations/{approval.conversation_id}")
        stored = await ops.get(f"api/conversations/{approval.conversation_id}")

    answer = "7 is on its way | refunded 5"
    assert approval.id in asked.text
    assert history[-1]["parts"][-1]["text"] == answer
    assert all(answer in each.text for each in (stream, page, stored))
    assert "RUN_FINISHED" in answered.text
    assert "SECRET" not in asked.text + answered.text + stream.text + repr(history)
