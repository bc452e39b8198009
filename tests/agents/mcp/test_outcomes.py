"""The model is told what is known of a call that has no result, and no more."""

import threading

import pytest

from stepwell.agents import Agent, Conversations, MCPServer, RunFailed
from stepwell.testing import ScriptedModel
from tests.agents.mcp.counter import TOOLS, Answer, error
from tests.agents.scripts import calling

UNKNOWN = "may or may not have taken effect"
BUSY = Answer(429, headers={"retry-after": "0.01"})
HANG_UP = Answer(0)


def clerk(app, counter, arguments=None, **options):
    """Calls the tool that the user names."""

    def script(messages):
        return calling((f"shop__{messages[0].text}", arguments or {}))(messages)

    agent = Agent(app, "clerk", model=ScriptedModel(script))
    agent.tools_from(MCPServer("shop", url=counter.url), backoff=lambda *_: 0, **options)
    return agent


async def told(agent, tool):
    return (await (await agent.start(tool)).result(timeout=60)).output


async def check(agent, counter, cases):
    """Each case is a tool, the answers that it must use up, and part of what the model reads."""
    async with agent.app.running():
        for tool, answers, expected in cases:
            counter.calls[:], counter.asked[:] = answers, []
            text = await told(agent, tool)
            assert expected in text
            assert (UNKNOWN in text) == (expected == UNKNOWN), text
            assert "secret" not in text
            assert counter.asked.count("tools/call") == len(answers) + (text == "done"), text


async def test_a_refused_call_is_reported_with_its_status(app, counter):
    refused = "not run (the server refused the request with HTTP"
    elsewhere = Answer(302, headers={"location": "/login?secret"})
    cases = [
        ("order", [Answer(401)], f"{refused} 401)"),
        ("look", [error(-32603, "bad secret", 403)], f"{refused} 403)"),
        ("order", [error(-32602, "no url-secret", 400)], f"{refused} 400: no [hidden])"),
        ("order", [elsewhere], f"{refused} 302)"),
        ("order", [Answer(408)] * 3, f"{refused} 408)"),
        ("order", [error(-32000, "sold out")], "failed (the server answered with error -32000: s"),
        ("order", [error(-32001, "locked")], "error -32001: locked"),
    ]
    await check(clerk(app, counter), counter, cases)


@pytest.mark.slow
async def test_a_call_that_may_have_run_is_never_said_not_to_have(app, counter):
    cases = [
        ("order", [HANG_UP], UNKNOWN),
        ("order", [Answer(202)], UNKNOWN),
        ("order", [Answer(200, headers={"content-type": "text/html"})], UNKNOWN),
        ("order", [Answer(200, as_event=True)], UNKNOWN),
        ("order", [Answer(200)], UNKNOWN),
        ("order", [Answer(503, headers={"retry-after": "0.01"})], UNKNOWN),
        ("order", [Answer(307, headers={"location": "/mcp/"}), HANG_UP], UNKNOWN),
        ("order", [error(-32603, "KeyError: secret")], UNKNOWN),
        ("order", [error(-32001, "timed out")], UNKNOWN),
        ("order", [BUSY, HANG_UP], UNKNOWN),
        ("set", [HANG_UP, Answer(401)], UNKNOWN),
        ("set", [HANG_UP] * 3, UNKNOWN),
        ("look", [HANG_UP] * 3, "the call failed (the server does not answer)"),
    ]
    await check(clerk(app, counter), counter, cases)


@pytest.mark.slow
async def test_a_busy_server_is_waited_for_within_bounds_and_spends_no_attempt(app, counter):
    cases = [
        ("order", [BUSY] * 4, "done"),
        ("set", [Answer(503, headers={"retry-after": "0.01"})], "done"),
        ("order", [Answer(429, headers={"retry-after": "86400"})], "not run"),
        ("order", [BUSY] * 31, "HTTP 429"),
    ]
    await check(clerk(app, counter, max_attempts=1), counter, cases)


async def test_calls_that_share_a_connection_each_get_their_own_status(app, counter):
    statuses, together = [401, 502, 403], threading.Barrier(3)

    def answer(params):
        together.wait(60)
        return Answer(params["arguments"]["status"])

    counter.calls[:] = [answer] * 3
    calls = [("shop__order", {"status": status}) for status in statuses]
    agent = Agent(app, "clerk", model=ScriptedModel(calling(*calls)))
    agent.tools_from(MCPServer("shop", url=counter.url))
    async with app.running():
        texts = (await told(agent, "go")).split(" | ")
    assert [(int(text[-4:-1]), UNKNOWN in text) for text in texts] == [
        (status, status == 502) for status in statuses
    ]


async def test_a_call_is_sent_again_in_a_new_session_if_its_session_has_expired(app, counter):
    cases = [
        ("order", [error(-32000, "No valid session ID", 400)], "done"),
        ("order", [Answer(404)], "done"),
    ]
    await check(clerk(app, counter, max_attempts=1), counter, cases)
    assert counter.asked.count("initialize") == 1


@pytest.mark.slow
async def test_a_call_to_a_server_that_has_gone_was_not_run(app, counter):
    def list_and_stop(_):
        counter.stop()
        return {"tools": TOOLS}

    counter.listings[:] = [{"tools": TOOLS}, list_and_stop]
    agent = clerk(app, counter)
    async with app.running():
        run = await agent.start("order")
        text = (await run.result(timeout=60)).output
        (shown,) = (await Conversations(app).get(run.conversation_id)).runs
    assert text == "Error: the call was not run (the server could not be reached)"
    assert ["ConnectError" in step.error.message for step in shown.steps if step.error] == [True]


@pytest.mark.slow
async def test_a_call_that_times_out_before_it_is_sent_was_not_run(app, counter):
    ended = threading.Event()
    counter.listings[:] = [{"tools": TOOLS}, lambda _: ended.wait(60) and HANG_UP]
    agent = clerk(app, counter, timeout=3, max_attempts=1)
    async with app.running():
        text = await told(agent, "order")
        ended.set()
    assert text == "Error: the call was not run (the server does not answer)"


async def test_a_call_goes_on_through_rounds_unless_it_needs_input(app, counter):
    counter.is_modern = True
    unfinished = {"resultType": "input_required", "requestState": "half"}
    form = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
    question = {"sure": {"method": "elicitation/create", "params": form}}
    cases = [
        ("order", [unfinished], "done"),
        ("order", [unfinished, BUSY], UNKNOWN),
        ("order", [{**unfinished, "inputRequests": question}], "asked for input"),
    ]
    await check(clerk(app, counter), counter, cases)


async def test_a_call_of_a_tool_that_was_withdrawn_was_not_run(app, counter):
    counter.listings[:] = [{"tools": TOOLS}, {"tools": []}]
    await check(clerk(app, counter), counter, [("order", [], "no longer has the tool")])


async def test_arguments_that_cannot_be_sent_are_refused(app, counter):
    agent = clerk(app, counter, {"item": "\ud800"})
    await check(agent, counter, [("order", [], "not valid Unicode")])


async def test_a_run_whose_key_is_refused_fails_at_once_with_the_status(app, sql, counter):
    counter.listings[:] = [Answer(401)] * 2
    agent = clerk(app, counter)
    async with app.running():
        with pytest.raises(RunFailed, match='"shop" refused the request with HTTP 401'):
            await told(agent, "order")
    assert sql.column("select attempt from jobs where worker = 'clerk.start'") == [1]


async def test_a_run_waits_for_a_busy_servers_tools_until_its_deadline(app, counter):
    counter.listings[:] = [BUSY] * 9
    agent = clerk(app, counter)
    async with app.running():
        assert await told(agent, "look") == "done"
        counter.listings[:] = [Answer(429, headers={"retry-after": "8640000"})]
        with pytest.raises(RunFailed, match="HTTP 429"):
            await told(agent, "look")


@pytest.mark.slow
async def test_the_operator_learns_that_a_call_timed_out(app, counter):
    ended = threading.Event()
    counter.calls[:] = [lambda _: ended.wait(60) and HANG_UP]
    agent = clerk(app, counter, timeout=2)
    async with app.running():
        run = await agent.start("order")
        assert UNKNOWN in (await run.result(timeout=60)).output
        ended.set()
    assert [step.error.type for step in (await run.info()).steps if step.error] == ["TimeoutError"]
