import asyncio
import html
import json
import re
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from httpx_sse import aconnect_sse

from stepwell import Job
from stepwell.agents import Agent, Context, Conversations, Finish, NeedsApproval, Reply, Usage
from stepwell.agents.events.feed import EventFeed
from stepwell.testing import ScriptedModel
from stepwell.web import Viewer, dashboard
from stepwell.web.api import event_stream
from tests.agents.scripts import calling
from tests.agents.visibility.witness import HIDDEN_THINGS, hide_things
from tests.support.waiting import until


async def start(web, text, **more):
    answer = await web.post("/api/conversations", json={"agent": "support", "text": text, **more})
    assert answer.status_code == 202, answer.text
    begun = answer.json()
    return f"/api/conversations/{begun['conversation_id']}", f"/api/runs/{begun['run_id']}"


@asynccontextmanager
async def stream(web, url, last_id=None):
    headers = {"last-event-id": last_id} if last_id else {}
    async with aconnect_sse(web, "GET", f"{url}/events", headers=headers) as source:
        events = source.aiter_sse()
        try:
            yield events
        finally:
            await events.aclose()


async def up_to(events, kind):
    seen = []
    while not seen or seen[-1].event != kind:
        if (event := await anext(events)).data:
            seen.append(event)
    return seen


def text_of(events):
    return "".join(event.json()["text"] for event in events if event.event == "text")


@pytest.mark.usefixtures("node")
async def test_a_stream_goes_on_from_the_last_id(shop, web):
    conversation, run = await start(web, "slowly")
    async with stream(web, conversation) as events:
        before = await up_to(events, "text")
    shop.go_on.set()
    async with stream(web, conversation, before[-1].id) as events:
        after = await up_to(events, "run_ended")
    assert (text_of(before), text_of(after)) == ("First half, ", "second half.")
    assert after[-1].json()["output"] == "First half, second half."

    async with stream(web, run, after[-1].id) as events:
        assert [event.event async for event in events if event.data] == ["end"]


@pytest.mark.usefixtures("node")
async def test_no_text_can_forge_an_event(web):
    text = "a\n\nevent: run_ended\r\ndata: {}\u2028\x00"
    body = json.dumps({"agent": "support", "text": text})
    begun = (await web.post("/api/conversations", content=body)).json()
    async with stream(web, f"/api/runs/{begun['run_id']}") as events:
        seen = await up_to(events, "end")
    assert [event.event for event in seen].count("run_ended") == 1
    assert text_of(seen) == f"Heard: {text}"


@pytest.mark.slow
async def test_many_readers_share_one_query_and_leave_nothing(app, shop, web, monkeypatch):
    sizes, poll = [], EventFeed.poll
    monkeypatch.setattr(
        EventFeed,
        "poll",
        lambda it, waiting, new: sizes.append(len(waiting)) or poll(it, waiting, new),
    )
    urls = [(await start(web, f"number {number}"))[0] for number in range(30)]
    async with AsyncExitStack() as stack:
        readers = [await stack.enter_async_context(stream(web, url)) for url in urls]
        await until(lambda: 30 in sizes)
        async with app.running():
            heard = [text_of(await up_to(events, "run_ended")) for events in readers]
    assert heard == [f"Heard: number {number}" for number in range(30)]
    await until(lambda: not any("EventStream" in repr(task) for task in asyncio.all_tasks()))


async def test_a_quiet_stream_is_kept_alive_and_in_time_closed(shop, web, monkeypatch):
    monkeypatch.setattr(event_stream, "HEARTBEAT", 0.01)
    monkeypatch.setattr(event_stream, "LIFETIME", 0.3)
    conversation, _ = await start(web, "hello")
    whole = (await web.get(f"{conversation}/events")).text
    assert ("\n:\n\n" in whole, "event: end" in whole) == (True, False)


async def test_a_stream_ends_with_its_conversation(shop, web):
    conversation, run = await start(web, "hello")
    assert (await web.get(f"{conversation}/events?after=nonsense")).status_code == 400
    async with stream(web, conversation) as events:
        await up_to(events, "message")
        assert (await web.delete(conversation)).status_code == 204
        await up_to(events, "end")
    for url in (conversation, f"{conversation}/events", run, f"{run}/events"):
        assert (await web.get(url)).status_code == 404


async def test_a_stream_is_left_to_be_resumed_when_the_app_closes(make_app, shop, serve):
    run, other = await shop.agent.start("hello"), make_app()
    web = await serve(dashboard(other, auth="loopback"))
    async with AsyncExitStack() as stack:
        async with other:
            events = await stack.enter_async_context(stream(web, f"/api/runs/{run.id}"))
            await up_to(events, "message")
        assert [event.event async for event in events] == []


async def test_messages_are_sent_once_refused_when_busy_and_cancelled(shop, web):
    conversation, run = await start(web, "hello", key="first")
    assert await start(web, "hello", key="first") == (conversation, run)
    messages = f"{conversation}/messages"
    assert (await web.post(messages, json={"text": "a", "if_busy": "reject"})).status_code == 409
    for text in "bc":
        assert (await web.post(messages, json={"text": text})).status_code == 202

    assert (await web.post(f"{run}/cancel")).json() == {"changed": 1}
    assert (await web.post(f"{conversation}/cancel")).json() == {"changed": 2}
    runs = (await web.get(conversation)).json()["runs"]
    assert [each["state"] for each in runs] == ["cancelled"] * 3


async def test_conversations_are_paged(shop, web):
    begun = [(await shop.agent.start(str(number))).conversation_id for number in range(4)]
    first = (await web.get("/api/conversations?limit=2")).json()
    last = (
        await web.get("/api/conversations", params={"limit": 2, "cursor": first["next"]})
    ).json()
    assert [each["id"] for page in (first, last) for each in page["conversations"]] == begun[::-1]
    assert last["next"] is None


async def test_without_its_app_a_conversation_is_read_but_not_written_to(make_app, shop, serve):
    run = await shop.agent.start("hello", conversation_id="tenant/7 é")
    async with make_app() as bare:
        web = await serve(dashboard(bare, auth="loopback"))
        url = "/conversations/tenant%2F7%20%C3%A9"
        assert (await web.get(f"/api{url}")).json()["runs"][0]["id"] == run.id
        assert "serve the app that defines support" in (await web.get(url)).text
        for path, body in [(f"{url}/messages", {}), ("/conversations", {"agent": "support"})]:
            answer = await web.post(f"/api{path}", json={"text": "hi", **body})
            assert (answer.status_code, "no agent 'support'" in answer.text) == (404, True)


@pytest.mark.usefixtures("node")
@pytest.mark.parametrize(("verdict", "refunds"), [("approve", ["7"]), ("deny", [])])
async def test_a_decision_is_made_once_in_the_viewers_name(app, shop, serve, verdict, refunds):
    web = await serve(auth=lambda request: Viewer("ann"))
    run = await shop.agent.start("refund 7")
    await until(shop.agent.approvals)
    [approval] = (await web.get("/api/approvals")).json()
    for outcome in ("applied", "already_decided"):
        answer = await web.post(f"/api/approvals/{approval['id']}/{verdict}", json={"by": "bob"})
        assert answer.json() == {"outcome": outcome}
    await run.result(timeout=30)
    [decided] = (await Conversations(app).get(run.conversation_id)).approvals
    assert (decided.by, shop.refunds) == ("ann", refunds)


@pytest.mark.usefixtures("node")
async def test_an_approvals_arguments_are_edited(shop, web):
    run = await shop.agent.start("refund 7")
    [approval] = await until(shop.agent.approvals)
    url = f"/api/approvals/{approval.id}/approve"
    refused = await web.post(url, json={"arguments": {"order": 8}})
    assert (refused.status_code, "order: must fit" in refused.text) == (400, True)
    assert (await web.post(url, json={"arguments": {"order": "8"}})).json()["outcome"] == "applied"
    await run.result(timeout=30)
    assert shop.refunds == ["8"]
    assert "edited to" in (await web.get(f"/conversations/{run.conversation_id}")).text


async def test_an_approvals_details_are_shown_as_text(make_app, web):
    agent = Agent(make_app(), "asker", model=ScriptedModel(calling(("pay", {}))))

    @agent.tool
    def pay() -> None:
        raise NeedsApproval({"why": "<b>new</b>"})

    async with agent.app.running():
        await agent.start("pay")
        await until(agent.approvals)
    assert (await web.get("/api/approvals")).json()[0]["details"] == {"why": "<b>new</b>"}
    page = (await web.get("/approvals")).text
    assert ("&lt;b&gt;new" in page, "<b>new" in page) == (True, False)


async def test_the_page_has_the_whole_transcript_with_its_errors(make_app, web):
    await hide_things(make_app())
    page = (await web.get("/conversations/c")).text
    assert [each for each in HIDDEN_THINGS if html.escape(each) not in page] == []
    assert "a draft" not in (await web.get("/api/conversations/c")).text
    assert "a draft" in (await web.get("/api/conversations/c?whole=true")).text


async def test_a_job_links_to_its_run_however_old_that_is(app, shop, web):
    first = await shop.agent.start("one", conversation_id="a/b c.d")
    await shop.agent.send(first.conversation_id, "two")
    [job] = await app.jobs.list()
    assert (await web.get(f"/api/jobs/{job.id}")).json()["run_id"] == job.run_id == first.id

    page = (await web.get(f"/jobs/{job.id}")).text
    path, anchor = re.search(r'<dt>Run<dd>\s*<a class="mono" href="(.*?)#(.*?)"', page).groups()
    assert f'id="{anchor}"' in (await web.get(f"{html.unescape(path)}&runs=1")).text
    assert f'id="{anchor}"' not in (await web.get(f"{path.partition('?')[0]}?runs=1")).text

    @app.worker
    async def look_alike(job: Job, run: str): ...

    other = await look_alike.enqueue(run=first.id)
    assert (await app.jobs.get(other.id)).run_id is None
    assert "<dt>Run<dd>" not in (await web.get(f"/jobs/{other.id}")).text


@pytest.mark.slow
async def test_the_model_calls_of_steps_are_shown_with_their_cost(app, shop, web):
    model = ScriptedModel(lambda messages: Reply("OK", usage=Usage(30, 5)))

    @shop.agent.step(on="message")
    async def guard(ctx: Context) -> Finish:
        return Finish((await ctx.complete(await ctx.messages(), model=model)).text)

    async with app.running():
        await (run := await shop.agent.start("hi")).result(timeout=30)
    [info] = (await web.get(f"/api/conversations/{run.conversation_id}")).json()["runs"]
    call = info["steps"][0]
    assert (call["kind"], call["model"], call["tokens"]) == ("model", "scripted", [30, 5])
    assert float(call["dollars"]) == float(info["dollars"]) == 0.04

    page = (await web.get(f"/conversations/{run.conversation_id}")).text
    row = re.search(r'<td class="step">guard.*?</tr>', page, re.DOTALL)[0]
    assert [each for each in (">scripted<", "30 in, 5 out", "$0.04") if each not in row] == []
