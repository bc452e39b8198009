"""Usage, caps, and the filters by tenant and owner."""

import html
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from stepwell import Next
from stepwell.agents import Agent, Caps, Context
from stepwell.agents.conversations import listing
from stepwell.testing import ScriptedModel
from tests.agents.ledger.test_entries import enter
from tests.support.waiting import until
from tests.web.test_conversations import start, stream, up_to

EXACT = "12345678901.000000000123456789"


async def test_usage_is_read_and_caps_are_changed(app, web, serve, sql):
    then = datetime(2020, 1, 1, 23, tzinfo=UTC)
    enter(sql, partition="acme", dollars=Decimal(EXACT), called_at=then)
    enter(sql, partition="..", owner="ann")
    [row] = (await web.get("/api/usage?by=partition&by=day&until=2020-01-02")).json()
    assert (row["partition"], row["day"], row["dollars"]) == ("acme", "2020-01-01", EXACT)
    [row] = (await web.get("/api/usage?owner=ann&since=2020-01-02")).json()
    assert (row["calls"], row["unpriced_calls"], row["dollars"]) == (1, 1, None)
    assert (await web.get("/api/usage?by=week")).status_code == 400
    for day, calls in {
        "1577836800": 2,
        "20200101": 2,
        "20200102": 1,
        "2020-01-01T23:30%2B01:00": 2,
    }.items():
        assert (await web.get(f"/api/usage?since={day}")).json()[0]["calls"] == calls, day
    for no_date in ("2020", "20201301", "2020-01", "1.5"):
        for asked in ("usage?since", "usage?until", "jobs?created_after"):
            assert (await web.get(f"/api/{asked}={no_date}")).status_code == 400, no_date

    acme = (await web.post("/api/caps/set", json={"partition": "acme", "dollars": EXACT})).json()
    assert (acme["limit"], acme["per"], acme["when_spent"]) == (EXACT, "month", "fail")
    asked = {"partition": "..", "tokens": 500, "per": "day", "when_spent": "wait"}
    dots = (await web.post("/api/caps/set", json=asked)).json()
    assert (dots["limit"], dots["per"], dots["when_spent"]) == (500, "day", "wait")
    for bad in ({}, {"dollars": 1, "tokens": 1}, {"dollars": "1e999999"}, {"tokens": True}):
        answer = await web.post("/api/caps/set", json={"partition": "acme", **bad})
        assert answer.status_code == 400, bad
    viewer = await serve(read_only=True)
    assert (await viewer.post("/api/caps/remove", json={"partition": "acme"})).status_code == 403
    for query, caps in {"limit=1": [dots], "after=..": [acme], "partition=acme": [acme]}.items():
        assert (await viewer.get(f"/api/caps?{query}")).json() == caps
    for status in (204, 404):
        assert (await web.post("/api/caps/remove", json={"partition": ".."})).status_code == status
    assert (await web.get("/api/caps")).json() == [acme]


async def test_an_empty_or_null_filter_never_reaches_every_tenant(app, shop, web):
    await start(web, "hi", partition="acme", owner="ann")
    for path, names in {
        "usage": ["partition", "owner"],
        "caps": ["partition"],
        "conversations": ["partition", "owner"],
        "approvals": ["partition", "owner"],
        "jobs": ["partition"],
    }.items():
        for name in names:
            refused = await web.get(f"/api/{path}?{name}=")
            assert refused.status_code == 400
            assert refused.json()["error"].startswith(f"{name}: it is empty")
        if path not in ("usage", "caps"):  # The page's form sends its blank fields.
            assert (await web.get(f"/{path}", params=dict.fromkeys(names, ""))).status_code == 200

    for nothing in ("", None):
        jobs = {"queue": ["default"], "state": ["available"], "partition": nothing}
        for path, body in [
            ("conversations/delete", {"partition": "acme", "owner": nothing}),
            ("conversations/delete", {"partition": nothing, "owner": "ann"}),
            *((f"jobs/{change}", jobs) for change in ("cancel", "retry", "delete")),
            ("previews", {**jobs, "change": "delete"}),
        ]:
            assert (await web.post(f"/api/{path}", json=body)).status_code == 400, (path, body)
    assert len((await web.get("/api/conversations?cursor=&agent=")).json()["conversations"]) == 1
    assert await app.jobs.count(state="available") == 1


@dataclass
class Plan:
    name: str


async def test_a_message_may_bring_a_context(app, web):
    agent = Agent(app, "plans", model=ScriptedModel(lambda messages: "ok"), context=Plan)
    seen = []

    @agent.step(on="message")
    async def note(ctx: Context[Plan]):
        seen.append(ctx.context.name)
        return Next(agent.turn.new())

    await agent.start("hi", conversation_id="a", context=Plan("free"))
    path = "/api/conversations/a/messages"
    for wrong in (None, {"nome": "pro"}):
        assert (await web.post(path, json={"text": "hi", "context": wrong})).status_code == 400
    for more in ({}, {"context": {"name": "pro"}}, {}):
        sent = await web.post(path, json={"text": "hi", **more})
    async with app.running():
        await agent.run(sent.json()["run_id"]).result(timeout=30)
    assert seen == ["free", "free", "pro", "pro"]


@pytest.fixture
def emitting(shop):
    @shop.agent.step(on="message")
    async def announce(ctx: Context):
        ctx.emit({"progress": 0.5})
        return Next(shop.agent.turn.new())


@pytest.mark.usefixtures("emitting", "node")
async def test_a_tenant_is_listed_explained_and_erased(app, web, monkeypatch):
    await Caps(app).set("poor", tokens=0)
    await Caps(app).set("patient", tokens=0, when_spent="wait")
    await start(web, "refund 7", conversation_id="a", partition="acme", owner="ann")
    _, failing = await start(web, "hi", conversation_id="b", partition="poor", owner="ann")
    await start(web, "hi", conversation_id="c", partition="patient")
    async with stream(web, failing) as events:
        seen = {event.event: event.json() for event in await up_to(events, "run_ended")}
    assert (seen["data"]["data"], seen["run_ended"]["reason"]) == ({"progress": 0.5}, "cap")

    async def get(path):
        return (await web.get(path)).json()

    async def text(path):
        return html.unescape((await web.get(path)).text)

    [asked] = await until(lambda: get("/api/approvals?partition=acme&owner=ann"))
    assert (asked["partition"], asked["owner"]) == ("acme", "ann")
    assert re.search(r"Tenant <a.*>acme<.*\s*.*Owner <a.*>ann<", await text("/approvals"))
    assert await get("/api/approvals?partition=poor") == await get("/api/approvals?owner=bob") == []
    [held] = await until(lambda: app.jobs.list(partition="patient", state="waiting"))
    jobs = (await get("/api/jobs?partition=patient"))["jobs"]
    assert [job["id"] for job in jobs] == [held.id, held.parent_id]
    assert {held.partition, *(job["partition"] for job in jobs)} == {"patient"}
    assert 'href="/jobs?partition=patient"' in await text(f"/jobs/{held.id}")
    assert "a raise or a reset of its tenant's cap" in await text(f"/jobs/{held.id}")
    assert "waits until its tenant's cap is raised" in await text("/conversations/c")
    assert "waits until its tenant's cap is raised" not in await text("/conversations/a")
    assert "failed (cap): what is left of the tenant's cap" in await text("/conversations/b")

    monkeypatch.setattr(listing, "_SEARCHED_AT_ONCE", 1)
    for query, ids in {
        "partition=acme": "a",
        "owner=ann": "ba",
        "state=failed": "b",
        "any_failed=false&limit=1": "ca",
        "search=REFUND": "a",
    }.items():
        found, links = [], [f"/conversations?{query}"]
        while links:
            page = await text(links[0])
            found += re.findall(r'<tr id="conversation-(\w)"', page)
            links = re.findall(r'id="older" href="([^"]+)"', page)
        assert found == list(ids), query

    for body in ({}, {"owner": ""}):
        assert (await web.post("/api/conversations/delete", json=body)).status_code == 400
    erased = await web.post("/api/conversations/delete", json={"owner": "ann", "partition": "poor"})
    assert erased.json() == {"changed": 1}
    left = (await get("/api/conversations"))["conversations"]
    assert [(each["partition"], each["owner"]) for each in left] == [
        ("patient", None),
        ("acme", "ann"),
    ]
