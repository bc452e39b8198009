"""Finding conversations, paging through approvals, and the Usage page."""

import html
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import urlencode

import pytest

from stepwell.agents import (
    Agent,
    Caps,
    Conversations,
    ModelError,
    Price,
    Reply,
    RunFailed,
    ToolCall,
)
from stepwell.agents.approvals import inbox
from stepwell.agents.ledger import breakdown
from stepwell.testing import ScriptedModel
from stepwell.web.reads import recent, spending
from tests.agents.ledger.test_entries import enter
from tests.support.waiting import until

PRICES = {"scripted": Price(input=1000, output=2000)}


async def read(web, path, **query):
    answer = await web.get(path, params=query or None)
    assert answer.status_code == 200
    return answer.text


def words(markup):
    return " ".join(html.unescape(re.sub(r"</td>|</div>|<dd>|(<[^>]*>)", _gap, markup)).split())


def _gap(found):
    return "" if found[1] else " "


def rows(page, kind):
    found = re.findall(rf'<tr id="{kind}-([^"]*)"[^>]*>(.*?)</tr>', page, re.DOTALL)
    return {name: words(row) for name, row in found}


async def ask_for_refunds(shop, tenants):
    for order, tenant in enumerate(tenants):
        run = await shop.agent.start(f"refund {order}", partition=tenant, owner=f"user{order}")
        await until(lambda run=run: shop.agent.approvals(run.conversation_id))


async def test_a_row_has_the_cost_of_its_runs_and_leads_to_an_earlier_failure(app, web):
    def script(messages):
        if messages[-1].text == "break":
            raise ModelError("the model refused")
        call = ToolCall("clerk", {"request": "look"})
        return Reply(tool_calls=[call]) if messages[-1].text == "ask" else "ok"

    front = Agent(app, "front", model=ScriptedModel(script), prices=PRICES)
    front.delegate_to(Agent(app, "clerk", model=ScriptedModel(script), prices=PRICES))
    free = Agent(app, "free", model=ScriptedModel(script))
    every = Conversations(app)
    async with app.running():
        failed = await front.start("break", conversation_id="a.b", partition="acme")
        with pytest.raises(RunFailed):
            await failed.result(timeout=30)
        await (await front.send("a.b", "ask")).result(timeout=30)
        await (await free.start("hi", conversation_id=" c ")).result(timeout=30)

    [info] = await every.list(id=f" {failed.id}\n")
    assert info.dollars == sum(run.dollars for run in (await every.get("a.b")).runs) > 0
    assert (info.state, info.failed_run_id, info.unpriced_runs) == ("completed", failed.id, 0)
    assert info.is_estimate == (await failed.info()).is_estimate is True
    [unpriced] = await every.list(id=" c ")
    assert (unpriced.dollars, unpriced.unpriced_runs, unpriced.failure) == (None, 1, None)
    for absent in ({"id": "a"}, {"id": "a.b.c"}, {"id": "a.b", "state": "running"}):
        assert await every.list(**absent) == []
    assert await every.list(id="a.b", partition="other") == []
    assert [each.is_estimate for each in await every.list(agent="clerk")] == [False]

    for query in ({"id": " a.b "}, {"search": f"{failed.id} "}, {"any_failed": "true"}):
        page = await read(web, "/conversations", **query)
        [row] = rows(page, "conversation").values()
        assert re.search(rf"Failed earlier: the model refused acme .* ~\${info.dollars:.2f} ", row)
        assert f'href="/conversations/a.b?run={failed.id}#run-{failed.id[4:]}"' in page
    [row] = rows(await read(web, "/conversations?agent=free"), "conversation").values()
    assert ("not counted" in row, "$" in row) == (True, False)


@pytest.mark.usefixtures("node")
async def test_a_phrase_is_found_and_its_row_learns_of_a_deletion(app, shop, web):
    async def begin(name, text):
        run = await shop.agent.start(text, conversation_id=name)
        await run.result(timeout=30)
        return run

    run, kept = await begin("a&b", "my Parcel\nzebra"), await begin("c", 'zebra, 5" parcel')
    for typed, found in {'"parcel zebra"': "a%26b", "“zebra,” my": "", '5" "parcel"': "c"}.items():
        assert (
            "".join(rows(await read(web, "/conversations", search=typed), "conversation")) == found
        )

    pages = await read(web, "/conversations?search=zebra") + await read(web, "/jobs")
    query = "&".join(
        [*re.findall('data-of="([^"]+)"', pages), urlencode({"run": [run.id, kept.id]}, True)]
    )
    assert (await web.get(f"/api/deleted?{query}")).json() == {"job": [], "run": [], "listed": []}
    [info], jobs = (
        await Conversations(app).list(id="a&b"),
        await web.get("/api/jobs", params={"run": run.id}),
    )
    await Conversations(app).delete("a&b")
    await begin("a&b", "another with the same id")
    assert (await web.get(f"/api/deleted?{query}")).json() == {
        "job": [str(job["id"]) for job in jobs.json()["jobs"]],
        "run": [run.id],
        "listed": [info.cursor],
    }
    for bad in ("job=x", "run=%00.a", "listed=c"):
        assert (await web.get(f"/api/deleted?{bad}")).status_code == 400


@pytest.mark.usefixtures("node")
async def test_a_cap_says_what_its_share_does_not(app, shop, web, sql, monkeypatch):
    monkeypatch.setattr(recent, "_PATIENCE", 30)
    monkeypatch.setattr(recent, "_SPACING", 0)
    caps = Caps(app)
    enter(sql, partition="lost", dollars=Decimal("0.25"))
    sql("update ledger_entries set is_bound = true")
    for tenant in ("lost", "typo "):
        await caps.set(tenant, dollars=0.5)
    await caps.set("zero", dollars=0)
    await caps.set("small", tokens=1)
    await caps.set("patient", tokens=1, when_spent="wait")
    with pytest.raises(RunFailed):
        await (await shop.agent.start("hi", partition="small")).result(timeout=30)
    await shop.agent.start("hi", partition="patient")
    await until(lambda: app.jobs.list(partition="patient", state="waiting"))

    shown = rows(await read(web, "/usage"), "cap")
    for tenant, said in {
        "lost": "lost $0.50 a month ~$0.25 · 50%",
        "typo%20": "This tenant has made no calls. Check its name The name has a space",
        "zero": "Nothing is left, so runs fail $0.00 a month $0.00 · 100%",
        "small": "A run failed at its cap",
        "patient": "Calls are waiting for this cap",
    }.items():
        assert said in shown[tenant]
    enter(sql, partition="small")
    assert "failed" not in rows(await read(web, "/usage"), "cap")["small"]


async def test_a_mistake_in_a_filter_is_beside_its_field(web):
    for path, name, typed in [
        ("conversations", "search", "x" * 201),
        ("conversations", "id", "x" * 600),
        ("conversations", "state", "lost"),
        ("approvals", "partition", "x" * 600),
        ("usage", "first", "2030-02-30"),
        ("usage", "first", "9999-12-31"),
    ]:
        page = await read(web, f"/{path}", **{name: typed})
        assert f'id="mistake-{name}"' in page, (path, name)
        assert f'value="{typed}"' in page
    backwards = await read(web, "/jobs", created_after="2030-01-02", created_before="2030-01-01")
    assert 'id="mistake-created_before"' in backwards
    assert (
        'class="rarer" open' in backwards,
        'class="rarer" open' in await read(web, "/jobs"),
    ) == (
        True,
        False,
    )
    assert "It has a space at its start or end" in await read(web, "/jobs", partition="acme ")
    for query in ("first=0001-01-01&last=9999-12-31", "last=0001-01-02"):
        assert "mistake-first" not in await read(web, f"/usage?{query}")


@pytest.mark.usefixtures("node")
async def test_no_approval_is_skipped_when_some_are_decided_between_pages(shop, web, monkeypatch):
    await ask_for_refunds(shop, ["acme", "other", "acme", "acme", "acme"])

    async def get(**query):
        page = (await web.get("/api/inbox", params=query)).json()
        return "".join(each["arguments"]["order"] for each in page["approvals"]), page

    orders, first = await get(partition="acme", limit=2)
    assert (orders, first["waiting"], first["earlier"]) == ("02", 4, 0)
    await Conversations(shop.app).delete(first["approvals"][-1]["conversation_id"])
    orders, second = await get(partition="acme", limit=2, cursor=first["next"])
    assert (orders, second["waiting"], second["earlier"], second["next"]) == ("34", 3, 1, None)

    _, last = await get(limit=1, cursor=(await get(limit=3))[1]["next"])
    for expected in "310":
        orders, last = await get(limit=1, cursor=last["previous"])
        assert orders == expected
    assert last["previous"] is None

    own = second["approvals"][0]["conversation_id"]
    for query, expected in [
        ({"tool": "refund", "agent": "support"}, "0134"),
        ({"tool": "it's"}, ""),
        ({"agent": "other"}, ""),
        ({"owner": "user1"}, "1"),
        ({"owner": "user1", "partition": "acme"}, ""),
        ({"conversation_id": own}, "3"),
        ({"conversation_id": own, "owner": "user1"}, ""),
    ]:
        assert (await get(**query))[0] == expected, query
    monkeypatch.setattr(inbox, "MOST_COUNTED", 3)
    assert (await get())[1]["waiting"] == 3


async def test_usage_adds_up_and_says_what_it_does_not_know(web, sql, monkeypatch):
    monkeypatch.setattr(breakdown, "_SLICE", 1)
    monkeypatch.setattr(recent, "_PATIENCE", 30)
    monkeypatch.setattr(recent, "_SPACING", 0)
    monkeypatch.setattr(spending, "_REUSE", 10**6)
    then = datetime.now(UTC) - timedelta(days=2)
    for _ in range(3):
        enter(sql, partition="acme", dollars=Decimal(2), called_at=then)
    enter(sql, partition="acme", model="local")
    enter(sql, partition="free", model="local")
    enter(sql, partition="tiny", dollars=Decimal("0.00001"))
    enter(sql, agent="other", dollars=Decimal(1))
    enter(sql, partition="past", dollars=Decimal(9), called_at=then - timedelta(days=40))
    sql("update ledger_entries set is_bound = true where agent = 'other'")

    page = await read(web, "/usage")
    assert list(rows(page, "tenant").values()) == [
        "acme 4 400 $6.00+",
        "No tenant 1 ~100 ~$1.00",
        "tiny 1 100 <$0.0001",
        "free 1 100 no price",
    ]
    assert rows(page, "model") == {"small": "small 5 ~500 ~$7.00", "local": "local 2 200 no price"}
    assert rows(page, "day")[str(then.date())].endswith(" 3 300 $6.00")
    assert "Cost ~$7.00+" in words(page)
    assert "$1.00 of the cost is an estimate" in words(page)
    assert "leaves out 2 calls with no known price" in page
    assert "3 others… 3 ~300 ~$1.00+" in words(await read(web, "/usage?limit=1"))
    narrowed = await read(web, "/usage?partition=acme&model=small")
    assert rows(narrowed, "agent") == {"shop": "shop 3 300 $6.00"}
    older = await read(web, "/usage", last=str(then.date() - timedelta(days=40)))
    assert list(rows(older, "tenant")) == ["past"]

    # A refresh finds the new entry, and does not read the old ones again.
    enter(sql, partition="acme", dollars=Decimal(10))
    sql("delete from ledger_entries where called_at = %s", then)
    assert rows(await read(web, "/usage"), "tenant")["acme"] == "acme 5 500 $16.00+"


async def test_a_cap_changes_only_as_it_was_shown(app, web, serve):
    async def post(change, **body):
        return await web.post(f"/api/caps/{change}", json={"partition": "acme", **body})

    shown = {"limit": "5.00", "unit": "dollars", "per": "month", "when_spent": "fail"}
    assert "has been removed" in (await post("set", dollars=9, shown=shown)).text
    assert (await post("remove", shown=None)).status_code == 404
    assert (await post("set", dollars=5, shown=None)).is_success
    for stale in ({"limit": 6}, {"unit": "tokens"}, {"per": "day"}, {"when_spent": "wait"}, None):
        for change, body in (("set", {"tokens": 1}), ("remove", {})):
            refused = await post(change, shown=stale and shown | stale, **body)
            assert refused.status_code == 409
            assert "has a cap of 5 dollars a month" in refused.text
    assert (await Caps(app).get("acme")).limit == 5

    page = await read(await serve(read_only=True), "/usage")
    assert "$5.00 a month" in rows(page, "cap")["acme"]
    assert re.findall(r"<button[^>]*>(\w+)", page.partition("<main")[2].partition("</main")[0]) == [
        "Filter"
    ]
    assert (await post("remove", shown=shown)).status_code == 204

    for number in range(21):
        await Caps(app).set(f"t{number:02}", tokens=number)
    assert 'href="/usage?cursor=t19#caps"' in await read(web, "/usage")
    assert list(rows(await read(web, "/usage?cursor=t19"), "cap")) == ["t20"]
