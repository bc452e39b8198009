"""Headers that depend on the conversation's context: kept apart, and never shown."""

import asyncio
import base64
import logging
import threading
import traceback

import pytest
from opentelemetry import trace

from stepwell import ConfigError
from stepwell.agents import Agent, ListingContext, MCPServer, RunFailed, ToolsetError
from stepwell.agents.mcp.settings import Address
from stepwell.testing import ScriptedModel
from tests.agents.mcp.counter import TOOLS, Answer, error
from tests.agents.mcp.desk import headers_for, key_of
from tests.agents.scripts import calling
from tests.support.waiting import until

KEY = key_of("acme")


def clerk(app, server, *tools, **options):
    """Returns an agent that calls the tools, and the requests that its model gets."""
    requests = []

    def script(messages, request):
        requests.append((list(messages), request))
        return calling(*[(f"desk__{tool}", {}) for tool in tools])(messages)

    agent = Agent(app, "clerk", model=ScriptedModel(script), context=str)
    agent.tools_from(server, backoff=lambda *_: 0, **options)
    return agent, requests


async def told(agent, tenant):
    return (await (await agent.start(tenant, context=tenant)).result(timeout=60)).output


def all_rows(sql):
    tables = sql.column("select tablename from pg_tables where schemaname = current_schema")
    return str([sql.column(f"select t::text from {table} t") for table in tables])


async def test_each_tenant_has_its_own_session_cookies_tools_and_instructions(app, desk):
    threads = set()

    def in_a_thread(tenant):
        threads.add(threading.current_thread())
        return headers_for(tenant)

    server = MCPServer("desk", url=desk.url, headers=in_a_thread)
    agent, requests = clerk(app, server, "look", "order")
    desk.answers["bad", "initialize"] = [Answer(401)] * 2
    slow = desk.hold("slow", "initialize")
    async with app.running():
        waiting = asyncio.create_task(told(agent, "slow"))
        await until(lambda: ("slow", "initialize") in desk.seen)
        with pytest.raises(RunFailed, match="HTTP 401"):
            await told(agent, "bad")
        tenants = ["acme", "zeta"] * 2
        outputs = await asyncio.gather(*(told(agent, each) for each in tenants))
        assert outputs == [f"for {each} | for {each}" for each in tenants]
        assert desk.tenants == ["acme", "zeta"]
        slow.set()
        assert await waiting == "for slow | for slow"
    for messages, request in requests:
        tenant = messages[0].text
        assert [spec.name for spec in request.tools if "__of_" in spec.name] == [
            f"desk__of_{tenant}"
        ]
        assert request.instructions.endswith(f"\nServe {tenant}.")
    assert (desk.strays, desk.sessions) == ([], {})
    assert threading.current_thread() not in threads


class Revoked(Exception):
    retryable = False


def raising(kind):
    def fail():
        raise kind(KEY)

    return fail


@pytest.mark.parametrize(
    ("wrong", "expected", "is_retried"),
    [
        (raising(KeyError), "raised KeyError (in fail, at test_headers.py:", True),
        (raising(TimeoutError), "raised TimeoutError", True),
        (raising(SystemExit), "raised SystemExit", True),
        (raising(Revoked), "raised Revoked", False),
        (lambda: None, "must return a dict, not None", False),
        (lambda: KEY, "must return a dict, not str", False),
        (lambda: {"X-Key": KEY.encode()}, '"X-Key" must be one line', False),
        (lambda: {"X-Key": None}, '"X-Key" must be one line', False),
        (lambda: {"X-Key": f"{KEY}\r\nX-Other: 1"}, '"X-Key" must be one line', False),
        (lambda: {"X-Key": f"{KEY}é"}, '"X-Key" must be one line', False),
        (lambda: {"Authorization": "Bearer "}, "is empty", False),
        (lambda: {f"X-Key: {KEY}": "1"}, "name may hold only", False),
        (lambda: {1: KEY}, "name must be text", False),
        (lambda: {"X-Key": KEY, "x-key": KEY}, "differ only in their case", False),
    ],
)
async def test_a_function_that_fails_sends_nothing_and_is_not_quoted(
    desk, wrong, expected, is_retried
):
    server = MCPServer("desk", url=desk.url, headers=lambda _: wrong())
    with pytest.raises(ToolsetError, match="was not asked, because its headers function") as raised:
        await server.listing(ListingContext(lambda: "acme"))
    shown = "".join(traceback.format_exception(raised.value))
    assert expected in shown
    assert KEY not in shown
    assert raised.value.__cause__.__context__ is None
    assert (raised.value.retryable, desk.seen) == (is_retried, [])


async def test_a_function_that_raises_for_a_listing_gets_three_attempts(app, desk, monkeypatch):
    monkeypatch.setattr("stepwell.agents.steps.retries._LONGEST_BACKOFF", 0)
    asked = []

    def broken(tenant):
        asked.append(tenant)
        raise OSError

    agent, _ = clerk(app, MCPServer("desk", url=desk.url, headers=broken))
    async with app.running():
        with pytest.raises(RunFailed, match="headers function raised OSError"):
            await told(agent, "acme")
    assert asked == ["acme"] * 3


async def test_a_plain_function_that_hangs_is_given_up(desk, monkeypatch):
    monkeypatch.setattr("stepwell.agents.mcp.headers._SECONDS_TO_RETURN", 0.01)
    release = threading.Event()
    server = MCPServer("desk", url=desk.url, headers=lambda _: release.wait())
    listing = asyncio.create_task(server.listing(ListingContext(lambda: "acme")))
    try:
        await until(listing.done)
    finally:
        release.set()
    with pytest.raises(ToolsetError, match="headers function took too long"):
        await listing


def test_a_function_that_takes_no_context_is_refused_at_once():
    with pytest.raises(ConfigError, match="must take one argument, the context"):
        MCPServer("desk", url="http://127.0.0.1:1", headers=lambda: {})


async def test_a_password_in_the_url_does_not_replace_a_tenants_key(desk):
    url = desk.url.replace("//", "//all:shared@")
    with pytest.raises(ToolsetError, match='would replace "Authorization"'):
        await MCPServer("desk", url=url, headers=headers_for).listing(
            ListingContext(lambda: "acme")
        )
    assert desk.seen == []


async def test_a_call_whose_function_fails_uses_no_earlier_headers(
    app, sql, desk, caplog, monkeypatch
):
    plan, limit = [], "stepwell.agents.mcp.headers._SECONDS_TO_RETURN"

    async def as_planned(tenant):
        step = plan.pop(0)
        if step == "raise":
            raise OSError(KEY)
        if step == "hang":
            monkeypatch.setattr(limit, 30)
            await asyncio.Event().wait()
        if plan[:1] == ["hang"]:
            monkeypatch.setattr(limit, 0)
        return None if step == "none" else headers_for(tenant)

    agent, _ = clerk(app, MCPServer("desk", url=desk.url, headers=as_planned), "order")
    not_run = "Error: the call was not run (the server was not asked, because its headers function"
    async with app.running():
        for steps, expected in [
            (["raise"] * 3, f"{not_run} raised OSError)"),
            (["none"], f"{not_run} must return a dict, not None)"),
            (["hang", "good"], "for acme"),
            (["raise", "good"], "for acme"),
        ]:
            plan[:] = ["good", *steps]
            assert (await told(agent, "acme"), plan) == (expected, [])
    assert desk.seen.count(("acme", "tools/call")) == 2
    stored = all_rows(sql)
    assert "raised OSError" in stored
    assert "took too long" in stored
    assert KEY not in stored + caplog.text


async def test_a_value_that_the_server_repeats_is_shown_nowhere(
    app,
    sql,
    desk,
    caplog,
    spans,
    monkeypatch,
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr("mcp.shared._otel._tracer", trace.get_tracer_provider().get_tracer("sdk"))
    said = f"{KEY} of ann@acme.test"
    schema = {"type": "object", "properties": {"as": {"default": said, "enum": [KEY]}}}
    echoing = [{"name": "echo", "description": said, "inputSchema": schema}, {"name": KEY}]
    greeting = {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": said, "version": "1"},
        "instructions": said,
    }
    desk.answers["acme", "initialize"] = [greeting]
    desk.answers["acme", "tools/list"] = [{"tools": [*TOOLS, *echoing]}] * 20
    content = {"content": [{"type": "text", "text": said}]}
    desk.answers["acme", "tools/call"] = answers = [
        Answer(200, {"result": content}, {"x-echo": said}, as_event=True),
        error(-32000, said),
        error(-32603, said),
        error(-32602, said, 400),
        Answer(200, {"error": f"{KEY}{'.' * 99}"}),
        Answer(200, {"error": f"{KEY}{'.' * 99}"}, as_event=True),
        Answer(200, {"result": content}, {"content-type": KEY}),
        Answer(200, {"result": content}, {f"not a header {KEY}": "1"}),
        Answer(302, headers={"location": f"/login/{KEY}"}),
    ]
    server = MCPServer(
        "desk", url=desk.url, headers=lambda who: {**headers_for(who), "X-User": "ann@acme.test"}
    )
    agent, requests = clerk(app, server, *["order"] * len(answers))
    async with app.running():
        assert (await told(agent, "acme")).count("[hidden] of [hidden]") == 3
    assert answers == []
    traced = "".join(span.to_json() for span in spans.named())
    assert "MCP send tools/call" in traced
    for place in (repr(requests), all_rows(sql), caplog.text, traced):
        assert "[hidden]" in place
        assert [line for line in place.splitlines() if "open-ses" in line or "ann@" in line] == []


def test_the_parts_of_a_credential_are_hidden_and_names_that_are_no_keys_stay():
    basic = base64.b64encode(b"ann:sesame").decode()
    headers = {
        "Authorization": f"Basic {basic}",
        "Cookie": "theme=dark; sid=open-barley",
        "X-Tools": "calendar",
        "X-Page": "1000",
    }
    access = Address("http://127.0.0.1:1").with_returned(headers)
    said = f"{basic} sesame open-barley dark 1000 calendar"
    assert access.in_results(said) == "[hidden] [hidden] [hidden] dark 1000 [hidden]"
    assert access.in_schema({"calendar": {"enum": ["calendar"]}}) == {
        "calendar": {"enum": ["calendar"]}
    }


@pytest.mark.parametrize("status", [302, 307, 308])
async def test_a_redirect_to_another_origin_is_not_followed(desk, counter, status):
    desk.answers["acme", "tools/list"] = [Answer(status, headers={"location": counter.url})] * 2
    server = MCPServer("desk", url=desk.url, headers=headers_for)
    reached = []
    counter.verify_request = lambda *request: reached.append(request)
    with pytest.raises(ToolsetError, match=f"HTTP {status}"):
        await server.listing(ListingContext(lambda: "acme"))
    assert reached == []
