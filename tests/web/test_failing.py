"""The Overview's failing jobs, and the filters that lead to them."""

import asyncio
import html
import json
import re

import pytest

from stepwell import InvalidInput, Job, Snooze, Workflow
from stepwell.agents import Agent, ModelError, Reply, ToolCall
from stepwell.queue.encryption.keyring import new_key
from stepwell.runtime.client import search
from stepwell.testing import ScriptedModel
from stepwell.web import dashboard
from stepwell.web.reads import failing
from tests.support.waiting import until


async def listed(web, url):
    return sorted(map(int, re.findall(r'<tr id="job-(\d+)"', (await web.get(url)).text)))


async def test_each_count_links_to_just_its_jobs(make_app, serve, sql):
    app = make_app(encryption_keys=[new_key()])

    def later(attempt, error):
        return 3600

    @app.worker(queue="mail", backoff=later)
    async def send(job: Job, recovers: bool = False):
        if recovers and job.attempt > 1:
            return Snooze(3600)
        raise ValueError("no mailbox")

    @app.worker(timeout=0.01, max_attempts=1)
    async def slow(job: Job):
        await asyncio.Event().wait()

    @app.worker(encrypted=True, max_attempts=1)
    async def verify(job: Job):
        raise KeyError("X 123")

    def refuse(messages):
        raise ModelError("no such model", retryable=False)

    agent = Agent(app, "support", model=ScriptedModel(refuse))
    async with app.running():
        jobs = [send.new(), send.new(), send.new(recovers=True), send.new()]
        waits, due, recovered, cancelled = (ref.id for ref in await app.enqueue_many(jobs))
        await app.enqueue_many([send.new().options(max_attempts=1), slow.new(), verify.new()])
        await agent.start("hello")
        await until(lambda: sql.states() == {"retryable": 4, "discarded": 4, "completed": 1})
        await app.jobs.retry(recovered)
        await until(lambda: sql.states().get("scheduled"))
    await app.jobs.cancel(cancelled)
    await app.jobs.retry(due)
    await send.enqueue()
    rescued = await slow.enqueue()
    sql("update live_jobs set token = 1 where id = %s", rescued.id)
    outcome = {"token": 1, "kind": "rescued", "error": {"type": "Rescued", "message": "it died"}}
    sql("select finish(%s, false)", json.dumps({rescued.id: outcome}))

    async with app:
        web = await serve(dashboard(app, auth="loopback"))
        groups = (await web.get("/api/failures")).json()["groups"]
        assert {(g["worker"], g["error"]): (g["retrying"], g["discarded"]) for g in groups} == {
            ("send", "ValueError"): (2, 1),
            ("slow", "TimeoutError"): (0, 1),
            ("slow", "Rescued"): (1, 0),
            ("verify", "KeyError"): (0, 1),
            ("support.start", "ModelError"): (0, 1),
        }
        page = (await web.get("/")).text
        assert ("no mailbox" in page, "(encrypted)" in page, "X 123" in page) == (True, True, False)
        counts = re.findall(r'href="(/jobs\?failing[^"]*)">(?:<b class="bad">)?(\d+)', page)
        assert len(counts) > 15
        for url, count in counts:
            assert len(await listed(web, html.unescape(url))) == int(count), url
        assert "TimeoutError" not in (await web.get("/?queue=mail")).text

        assert [job.id for job in await app.jobs.list(error="ValueError")][1:] == [due, waits]
        assert await app.jobs.count(failing=False) == await app.jobs.count() - 7
        assert 'error "ValueError"' in html.unescape((await web.get("/jobs?error=ValueError")).text)
        for how, changed in (("cancel", 2), ("delete", 1)):
            answer = await web.post(f"/api/jobs/{how}", json={"error": ["ValueError"]})
            assert answer.json() == {"changed": changed}
        assert await app.jobs.count(failing=True) == 4


async def test_a_count_that_stopped_early_says_so(app, shop, serve, monkeypatch):
    monkeypatch.setattr(failing, "MOST_COUNTED", 2)
    async with app.running():
        for _ in range(3):
            await shop.discarded()
    web = await serve()
    found = (await web.get("/api/failures")).json()
    assert (found["exact"], found["groups"][0]["discarded"]) == (False, 2)
    assert "counting stops" in (await web.get("/")).text


async def test_old_jobs_are_found_without_a_walk_over_newer_ones(app, shop, web, monkeypatch, sql):
    def delegate(messages):
        if messages[-1].role == "tool":
            return "Done."
        return Reply(tool_calls=[ToolCall("support", {"request": "hello"})])

    lead = Agent(app, "lead", model=ScriptedModel(delegate))
    lead.delegate_to(shop.agent, description="Ask support.")
    flow = Workflow("pair")
    flow.add("first", shop.step.new())
    flow.add("second", shop.step.new().options(delay=3600))
    async with app.running():
        first = await lead.start("hello", conversation_id="a")
        await first.result(timeout=30)
        await (await lead.send("a", "again")).result(timeout=30)
        await until(lambda: sql.states().keys() == {"completed"})
        of_conversation = sql.column("select id from jobs order by id")
        await (await shop.agent.start("hello", conversation_id="a.b")).result(timeout=30)
        ref = await app.workflows.enqueue(flow)
        await app.jobs.wait(ref.job_ids[0], timeout=30)
        dead = await shop.discarded()
    newer = await app.enqueue_many([shop.step.new()] * 100)
    await app.jobs.cancel_many(ids=[each.id for each in newer[::2]])
    monkeypatch.setattr(search, "SECONDS", 0)
    monkeypatch.setattr(search, "SLICE", 30)
    monkeypatch.setattr(search, "_COSTLY_SLICE", 30)

    of_run = sql.column("select id from jobs where run_id = %s order by id", first.id)
    assert await app.jobs.count(ids=of_conversation, worker="support.start") == 2
    assert 0 < len(of_run) < len(of_conversation)
    for query, expected in {
        "conversation=a": of_conversation,
        "conversation=absent": [],
        f"run={first.id}": of_run,
        f"run={first.id}&conversation=a.b": [],
        f"workflow={ref.id}": ref.job_ids,
        f"workflow=%23{ref.id}&state=scheduled": ref.job_ids[1:],
        f"ids=%23{dead}, {of_run[0]}": [of_run[0], dead],
        "state=discarded&error=ValueError": [dead],
    }.items():
        assert await listed(web, f"/jobs?{query}") == expected, query
        assert (await web.get(f"/api/jobs?{query}")).json()["next"] is None, query

    assert 'href="/conversations/a"' in (await web.get(f"/jobs/{of_run[0]}")).text
    assert [job.id for job in await app.jobs.list(subject=first.id)] == of_run[::-1]
    for body, changed in (
        ({"conversation": "absent"}, 0),
        ({"conversation": "a"}, len(of_conversation)),
    ):
        assert (await web.post("/api/jobs/delete", json=body)).json() == {"changed": changed}
    assert (await web.post("/api/jobs/delete", json={"conversation": None})).status_code == 400
    assert await app.jobs.cancel_many(workflow=ref.id) == 1
    for wrong in ({"workflow": "7"}, {"failing": "yes"}, {"error": ValueError}, {"subject": ""}):
        with pytest.raises(InvalidInput, match=f"{min(wrong)} must be"):
            await app.jobs.count(**wrong)


async def test_a_mistake_is_shown_beside_its_field_and_offers_no_action(shop, web):
    await shop.send.enqueue()
    for name, value in [
        ("ids", "7, x"),
        ("ids", "9" * 30),
        ("workflow", "0"),
        ("state", "done"),
        ("failing", "maybe"),
        ("args", '{"to": '),
        ("args", "[1]"),
        ("args", '{"size": 1e400}'),
        ("created_after", "soon"),
        ("created_before", "2030-02-30T09:00"),
        ("created_before", "0001-01-01T00:00+05:00"),
        ("queue", "a\0"),
        ("conversation", "a\0"),
        ("partition", "p" * 129),
        ("error", "e" * 513),
    ]:
        answer = await web.get("/jobs", params={"worker": "send", name: value})
        page = html.unescape(answer.text)
        assert answer.status_code == 200, name
        assert re.findall(r'aria-invalid="true" aria-describedby="mistake-(\w+)"', page) == [name]
        assert re.search(rf'id="mistake-{name}">\w', page)
        assert f'value="{value}"'.replace("\0", r"\u0000") in page
        assert ('value="send"' in page, "data-change" in page) == (True, False)
    for query, cause in {"cursor=7": "next", "wroker=a": "no such", "run=a&run=b": "twice"}.items():
        page = (await web.get(f"/jobs?worker=send&{query}")).text
        assert (cause in page.partition('role="alert"')[2], "data-change" in page) == (True, False)


async def test_a_cancelled_workflow_leads_to_the_job_that_was_cancelled_first(app, shop, web):
    flow = Workflow("pair", on_success=shop.step.new())
    flow.add("first", shop.step.new())
    flow.add("second", shop.step.new(), after="first")
    ref = await app.workflows.enqueue(flow)
    url, (first, second, _) = f"/api/workflows/{ref.id}/failures", ref.job_ids
    assert (await web.get(url)).json() == []
    await app.jobs.cancel(first)
    assert [job["id"] for job in (await web.get(url)).json()] == [first]
    assert await listed(web, f"/jobs/{second}") == [first]

    # A retry of that job alone leaves the others cancelled, so its page still offers theirs.
    await app.jobs.retry(first)
    assert "Retry the workflow" in (await web.get(f"/jobs/{first}")).text
    assert (await web.get("/api/workflows/999/failures")).status_code == 404
