"""A node's connections to one server are bounded, whatever its tenants' headers do."""

import asyncio
import gc
import itertools
from contextlib import suppress

import pytest

from stepwell.agents import ListingContext, MCPServer, ToolsetError
from stepwell.agents.mcp.access import Access
from stepwell.agents.mcp.link import Link
from tests.agents.mcp.desk import headers_for
from tests.agents.mcp.test_headers import clerk, told
from tests.support.waiting import until

POOL = "stepwell.agents.mcp.pool"


@pytest.fixture
async def serve(desk, monkeypatch):
    """Makes a server. A busy machine neither ends a wait for room nor closes a second idle one."""
    monkeypatch.setattr(f"{POOL}._SECONDS_FOR_ROOM", 60)
    monkeypatch.setattr(f"{POOL}._SECONDS_TO_LEAVE", 60)
    made = []

    def make(headers=headers_for, **limits):
        made.append(MCPServer("desk", url=desk.url, headers=headers, **limits))
        return made[-1]

    yield make
    for server in made:
        await server.close()


async def visit(server, *tenants):
    for tenant in tenants:
        listing = await server.listing(ListingContext(lambda tenant=tenant: tenant))
        assert listing.instructions.endswith(f"Serve {tenant}.")


async def test_the_least_recently_used_connection_makes_room(desk, serve):
    await visit(serve(max_connections=3), "a", "b", "c", "a", "d")
    assert (desk.tenants, desk.most_sessions) == (["a", "c", "d"], 3)
    assert desk.seen.count(("a", "initialize")) == 1


async def test_the_same_headers_in_another_spelling_share_a_connection(desk, serve):
    spellings = [{**headers_for("a"), "X-Page": "1"}, {"x-page": "1", **headers_for("a")}]
    server = serve(lambda _: spellings.pop(), max_connections=1)
    await asyncio.gather(visit(server, "a"), visit(server, "a"))
    assert desk.seen.count(("a", "initialize")) == 1


async def test_a_connection_that_is_slow_to_close_holds_no_other_tenant_up(
    desk, serve, monkeypatch
):
    monkeypatch.setattr(f"{POOL}._SECONDS_TO_LEAVE", 0.01)
    monkeypatch.setattr("stepwell.agents.mcp.http._SECONDS_TO_END_SESSION", 60)
    slow = desk.hold("slow", "DELETE")
    await visit(serve(max_connections=2), "slow", "a", "b")
    assert desk.tenants == ["b", "slow"]
    slow.set()


async def test_an_idle_connection_is_closed_but_not_one_in_use(desk, serve):
    server, slow = serve(idle_timeout=0.01), desk.hold("slow", "tools/list")
    waiting = asyncio.create_task(visit(server, "slow"))
    await until(lambda: ("slow", "tools/list") in desk.seen)
    await visit(server, "a")
    await until(lambda: desk.tenants == ["slow"])
    slow.set()
    await waiting
    await until(lambda: not (desk.sessions or desk.sockets))
    assert desk.seen.count(("slow", "initialize")) == 1


@pytest.mark.slow
async def test_keys_that_change_on_every_request_leave_nothing_behind(desk, serve):
    def kept():
        gc.collect()
        return sum(type(each) in (Link, Access) for each in gc.get_objects())

    serials, tasks, before = itertools.count(), asyncio.all_tasks(), kept()
    server = serve(lambda tenant: headers_for(tenant, next(serials)), max_connections=3)
    await asyncio.gather(*(visit(server, *[tenant] * 4) for tenant in "abcdef"))
    assert (len(desk.sessions), desk.most_sessions, desk.strays) == (3, 3, [])
    assert desk.seen.count(("a", "initialize")) == 4
    assert kept() - before <= 2 * 3
    await server.close()
    await until(lambda: not (desk.sessions or desk.sockets))
    assert asyncio.all_tasks() <= tasks


async def test_a_session_is_ended_although_its_request_gave_up_as_it_opened(
    desk, serve, monkeypatch
):
    monkeypatch.setattr("stepwell.agents.mcp.link._SECONDS_TO_FINISH_OPENING", 60)
    server, slow = serve(max_connections=1), desk.hold("slow", "initialize")
    abandoned = asyncio.create_task(visit(server, "slow"))
    await until(lambda: ("slow", "initialize") in desk.seen)
    abandoned.cancel()
    next_one = asyncio.create_task(visit(server, "a"))
    await until(lambda: server._pools[asyncio.get_running_loop()]._leaving or next_one.done())
    slow.set()
    await next_one
    assert ("slow", "DELETE") in desk.seen
    assert desk.tenants == ["a"]


@pytest.mark.slow
async def test_requests_that_are_cancelled_at_any_moment_leave_nothing_behind(desk, serve):
    async def impatient(tenant):
        for patience in range(30):
            with suppress(TimeoutError):
                async with asyncio.timeout(patience / 300):
                    await visit(server, tenant)

    server = serve(max_connections=4, idle_timeout=0)
    await asyncio.gather(*map(impatient, "abcdef"))
    await until(lambda: not (desk.sessions or desk.sockets))
    await visit(server, "a")
    assert desk.most_sessions <= 4
    assert desk.strays == []


async def test_a_request_that_gives_up_waiting_opens_nothing_later(desk, serve, monkeypatch):
    server, slow = serve(max_connections=1), desk.hold("slow", "tools/list")
    waiting = asyncio.create_task(visit(server, "slow"))
    await until(lambda: ("slow", "tools/list") in desk.seen)
    monkeypatch.setattr(f"{POOL}._SECONDS_FOR_ROOM", 0)
    with pytest.raises(ToolsetError, match=r"no free connection \(max_connections=1\)"):
        await visit(server, "a")
    slow.set()
    await waiting
    await visit(server, "slow")
    assert {tenant for tenant, _ in desk.seen} == {"slow"}
    assert ("slow", "DELETE") not in desk.seen


async def test_with_all_in_use_others_wait_and_spend_no_attempt(app, sql, desk, serve, monkeypatch):
    monkeypatch.setattr(f"{POOL}._SECONDS_FOR_ROOM", 0.05)
    monkeypatch.setattr("stepwell.agents.mcp.server._BUSY_PAUSE", 0.05)
    monkeypatch.setattr("stepwell.agents.mcp.history.default_backoff", lambda waits, _: waits / 10)
    asked, slow = [], desk.hold("slow", "tools/call")

    async def in_order(tenant):
        asked.append(tenant)
        if asked == ["caller"] * 2:  # Its run has the list of tools, and now makes its call.
            await until(lambda: ("slow", "tools/call") in desk.seen, 60)
        return headers_for(tenant)

    agent, _ = clerk(app, serve(in_order, max_connections=1), "order", max_attempts=1)
    async with app.running():
        runs = [asyncio.create_task(told(agent, "caller"))]
        await until(lambda: len(asked) == 2)
        runs.append(asyncio.create_task(told(agent, "slow")))
        await until(lambda: ("slow", "tools/call") in desk.seen)
        runs.append(asyncio.create_task(told(agent, "lister")))
        await until(lambda: asked.count("caller") > 2 and asked.count("lister") > 1)
        assert desk.tenants == ["slow"]
        slow.set()
        assert await asyncio.gather(*runs) == ["for caller", "for slow", "for lister"]
    assert desk.most_sessions == 1
    assert set(sql.column("select attempt from jobs")) == {1}
