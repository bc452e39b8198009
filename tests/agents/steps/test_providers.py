"""Whole runs in each format: what is sent back, what is tried again, and what stays secret."""

import json
import logging

import pytest

from stepwell.agents import (
    Agent,
    Anthropic,
    Fallback,
    ModelError,
    OpenAIResponses,
    Reply,
    RunFailed,
    ToolCall,
)
from stepwell.telemetry import names
from stepwell.testing import ScriptedServer
from tests.agents.models.canned import (
    EXCHANGES,
    FORMATS,
    REASONING,
    Answer,
    CannedServer,
    document,
    raw_events,
    scripted,
)

KEY = "sk-test-0123456789abcdefghij"
SIGNED = {
    "openai-chat": "thought_signature",
    "openai-responses": "'encrypted_content'",
    "anthropic": "'signature'",
}

each_format = pytest.mark.parametrize("format", FORMATS)


def shop(app, model, name="shop", **options):
    agent, refunds = Agent(app, name, model=model, **options), []

    @agent.tool
    async def refund(cents: int = 0) -> str:
        refunds.append(cents)
        return f"refunded {cents}"

    return agent, refunds


async def output_of(agent):
    return (await (await agent.start("hi")).result(timeout=30)).output


def two_rounds(messages):
    """Both rounds use the same ids."""
    calls = [call for message in messages for call in message.tool_calls]
    results = [message for message in messages if message.role == "tool"]
    if len(calls) < 4:
        return Reply("", [ToolCall("refund", {"cents": len(calls) + n}, f"c{n}") for n in (0, 1)])
    pairs = zip(calls, results, strict=True)
    return str(
        [r.text for c, r in pairs if (r.call_id, r.text[-1]) == (c.id, str(c.arguments["cents"]))]
    )


ALL_PAIRED = str([f"refunded {cents}" for cents in range(4)])


@each_format
@pytest.mark.parametrize("stream", [False, True])
async def test_signed_reasoning_goes_back_and_repeated_ids_pair_rightly(app, format, stream):
    with ScriptedServer(two_rounds) as server:
        settings = {"base_url": server.base_url, "stream": stream, "cache": True}
        agent, _ = shop(app, FORMATS[format]("m", **settings, **REASONING[format]))
        async with app.running():
            assert await output_of(agent) == ALL_PAIRED
    assert server.refusals == []
    assert [str(body).count(SIGNED[format]) for body in server.requests] == [0, 1, 2]


@each_format
async def test_calls_without_ids_pair_rightly(app, format):
    calls = [ToolCall("refund", {"cents": n}, f"ID{n}") for n in (0, 1)]
    nameless = scripted(format, Reply("", calls), stream=True)
    nameless.body = nameless.body.replace(b"ID0", b"").replace(b"ID1", b"")
    async with CannedServer() as server:
        server.answers = [nameless, nameless, scripted(format, Reply("done"))]
        agent, refunds = shop(app, FORMATS[format]("m", base_url=server.url, stream=True))
        async with app.running():
            assert await output_of(agent) == "done"
    assert sorted(refunds) == [0, 0, 1, 1]
    seen, _ = EXCHANGES[format](server.bodies[-1]).read()
    assert two_rounds(seen) == str(["refunded 0", "refunded 1"] * 2)


async def test_thinking_survives_storage_whatever_it_holds(app):
    thinking = {"type": "thinking", "thinking": " \0\u2028\U0001f600\\u0000 ", "signature": "a+/="}
    content = [thinking, {"type": "tool_use", "id": "c", "name": "refund", "input": {}}]
    async with CannedServer() as server:
        server.answers = [document({"content": content}), scripted("anthropic", Reply("done"))]
        agent, _ = shop(app, Anthropic("m", base_url=server.url))
        async with app.running():
            await output_of(agent)
    assert server.bodies[1]["messages"][1]["content"] == content


async def test_new_instructions_cost_a_conversation_one_refusal_and_no_more(app):
    instructions = ["Be brief."]
    with ScriptedServer(lambda messages: "Yes.") as server:
        model = Anthropic("m", base_url=server.base_url, thinking=True)
        agent, _ = shop(app, model, instructions=lambda context: instructions[-1])
        async with app.running():
            await (run := await agent.start("hi")).result(timeout=30)
            instructions.append("Be kind.")
            for _ in range(2):
                await (await agent.send(run.conversation_id, "And?")).result(timeout=30)
    assert server.refusals == ["the thinking block is bound to a different conversation"]
    assert [str(body).count("'signature'") for body in server.requests] == [0, 1, 0, 1]


async def test_a_fallback_takes_over_a_run_in_another_format(app):
    def first_round_only(messages):
        if len(messages) > 1:
            raise ModelError("overloaded", retryable=True, status=529)
        return two_rounds(messages)

    with ScriptedServer(first_round_only) as first, ScriptedServer(two_rounds) as second:
        model = Fallback(
            Anthropic("m", base_url=first.base_url, thinking=True),
            OpenAIResponses("m", base_url=second.base_url, effort="low"),
        )
        agent, _ = shop(app, model)
        async with app.running():
            assert await output_of(agent) == ALL_PAIRED
    assert first.refusals == second.refusals == []


def error(format, kind, message, **more):
    said = {"message": f"{message} (key {KEY})", **more}
    if format == "anthropic":
        return {"type": "error", "error": {"type": kind, **said}}
    return {"error": {"type": "error", "code": kind, **said}}


def cut_in_a_call(format, finish=None):
    call = ToolCall("refund", {}, "c", '{"cents": 12')
    return scripted(format, Reply("Half", [call], finish=finish), stream=True)


def passing_failures(format):
    begun = cut_in_a_call(format).body
    begun = begun[: begun.index(b"\n\n", begun.index(b": 12")) + 2]
    overloaded = error(format, "overloaded_error", "Overloaded")
    html = {"content-type": "text/html"}
    return [
        document(error(format, "rate_limit_error", "Slow down"), 429, {"retry-after": "0.01"}),
        document(overloaded, 529),
        Answer(f"<html>Bad gateway for {KEY}</html>".encode(), 502, html),
        Answer(f"<html>Sign in, {KEY}</html>".encode(), 200, html),
        raw_events(begun),
        raw_events(begun, ending="reset"),
        raw_events(begun + f"event: error\ndata: {json.dumps(overloaded)}\n\n".encode()),
    ]


def lasting_failures(format):
    spent = error(format, "insufficient_quota", "No credit")
    too_long = error(format, "context_length_exceeded", "Too long")
    if format == "anthropic":
        details = {"error_code": "enforced_spend_limit_reached"}
        spent = error(format, "rate_limit_error", "No credit", details=details)
        too_long = error(format, "invalid_request_error", "prompt is too long")
    return {
        "No credit": document(spent, 429),
        "Wrong key": document(error(format, "authentication_error", "Wrong key"), 401),
        "context_length_exceeded": document(too_long, 400),
        "Bad image": document(error(format, "invalid_request_error", "Bad image"), 200),
        "raise max_tokens": cut_in_a_call(format, "length"),
    }


@pytest.fixture
def all_that_was_kept(sql, spans, caplog, monkeypatch):
    monkeypatch.setenv(names.CAPTURE_CONTENT_VARIABLE, "SPAN_ONLY")
    caplog.set_level(logging.DEBUG)

    def all_that_was_kept():
        tables = sql.column("select tablename from pg_tables where schemaname = current_schema()")
        rows = [row for table in tables for row in sql.column(f"select t::text from {table} t")]
        return "".join([*rows, caplog.text, *(span.to_json() for span in spans.named())])

    return all_that_was_kept


@each_format
async def test_what_waiting_cures_is_tried_again(app, format, monkeypatch, all_that_was_kept):
    monkeypatch.setattr("stepwell.agents.steps.retries.default_backoff", lambda *_: 0.01)
    async with CannedServer() as server:
        failures = passing_failures(format)
        server.answers = [*failures, scripted(format, Reply("at last"), stream=True)]
        model = FORMATS[format]("m", base_url=server.url, api_key=KEY, stream=True)
        agent, refunds = shop(app, model)
        async with app.running():
            assert await output_of(agent) == "at last"
    assert server.bodies == [server.bodies[0]] * (len(failures) + 1)
    assert refunds == []
    kept = all_that_was_kept()
    assert "Bad gateway for [hidden]" in kept
    assert KEY not in kept


@each_format
async def test_anything_else_fails_the_run_at_once_with_its_cause(app, format, all_that_was_kept):
    async with CannedServer() as server:
        model = FORMATS[format]("m", base_url=server.url, api_key=KEY, stream=True)
        agent, refunds = shop(app, model)
        async with app.running():
            for count, (cause, answer) in enumerate(lasting_failures(format).items(), 1):
                server.answers = [answer]
                run = await agent.start("hi")
                with pytest.raises(RunFailed, match=cause) as failure:
                    await run.result(timeout=30)
                assert (failure.value.reason, len(server.bodies)) == ("model", count)
                assert KEY not in str(failure.value)
            server.answers = [scripted(format, Reply("Yes."))]
            await (await agent.send(run.conversation_id, "Again?")).result(timeout=30)
    assert refunds == []
    assert [m.role for m in EXCHANGES[format](server.bodies[-1]).read()[0]] == ["user", "user"]
    kept = all_that_was_kept()
    assert "Wrong key (key [hidden])" in kept
    assert KEY not in kept
