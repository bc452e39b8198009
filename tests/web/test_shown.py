"""A change that says what it was shown applies to that, or to nothing."""

import asyncio
import html

import pytest

from stepwell import Rate, Workflow
from stepwell.queue.admin import job_admin, previews, shown
from tests.support.hand import blocked, completed, failed, work
from tests.support.waiting import until


def as_shown(job_id, state, attempt=0):
    return {"id": job_id, "state": state, "attempt": attempt}


def refusal(answer):
    assert answer.status_code == 409, answer.text
    return answer.json()["error"].removeprefix("nothing was done: ")


async def preview(web, change, **filter):
    return (await web.post("/api/previews", json={"change": change, **filter})).json()


async def apply(web, taken, *states):
    body = {"state": list(states or taken["counts"])}
    return await web.post(f"/api/previews/{taken['id']}/apply", json=body)


async def test_shown_jobs_are_changed_all_or_none(web, hand, sql):
    hand.enqueue(*[work()] * 4)
    hand.finish(*(failed(claim, "discarded") for claim in hand.poll()))
    jobs = [as_shown(job_id, "discarded", 1) for job_id in (1, 2, 3, 4)]
    hand.run(job_admin.change("retry", [1, 2], False))
    first, second = hand.poll()
    hand.finish(completed(first), failed(second, "discarded"))
    hand.run(job_admin.change("delete", [3], False))

    for change in ("retry", "delete"):
        assert refusal(await web.post(f"/api/jobs/{change}", json={"shown": jobs})) == (
            "job 1 is now completed, job 2 has had another attempt, job 3 is gone"
        )
    assert sql.states() == {"completed": 1, "discarded": 2}
    mixed = await web.post("/api/jobs/retry", json={"shown": jobs[3:], "queue": ["mail"]})
    assert mixed.status_code == 400
    assert (await web.post("/api/jobs/retry", json={"shown": []})).json() == {"changed": 0}
    assert (await web.post("/api/jobs/retry", json={"shown": jobs[3:]})).json() == {"changed": 1}

    for method, path in (("POST", "4/retry"), ("POST", "4/cancel"), ("DELETE", "4")):
        body = {"shown": {"state": "discarded", "attempt": 1}}
        answer = await web.request(method, f"/api/jobs/{path}", json=body)
        assert refusal(answer) == "job 4 is now available"


@pytest.mark.parametrize("how", ["retry", "delete"])
async def test_a_job_that_completes_while_the_change_waits_is_left_alone(sql, hand, other, how):
    hand.enqueue(work())
    hand.begin()
    hand.finish(completed(*hand.poll()))
    change = shown.change_jobs(how, [(1, "available", 0)], False)
    changing = await blocked(sql, other, other.run, change)
    hand.conn.execute("commit")
    assert (await changing, sql.states()) == ((0, {1: "completed"}), {"completed": 1})


async def test_a_preview_reaches_only_the_jobs_that_it_counted(web, hand, sql, monkeypatch):
    monkeypatch.setattr(previews, "BATCH", 2)
    monkeypatch.setattr(previews, "_JOBS_PER_READ", 3)
    with sql.connect() as early:
        early.execute("select enqueue('work')")  # It has the lowest id, and commits last.
        hand.enqueue(*[work()] * 5, work(delay=3600), work(queue="mail"))
        taken = await preview(web, "delete", queue=["default"])
        assert taken["counts"] == {"scheduled": 1, "available": 5}
        hand.finish(completed(*hand.claim(1)))
        hand.finish(failed(*hand.claim(1)))  # It is available again, after an attempt.
    hand.enqueue(work())

    assert (await apply(web, taken, "available")).json() == {"changed": 3, "skipped": 2}
    assert sql.column("select id from jobs order by id") == [1, 2, 3, 7, 8, 9]
    assert (await apply(web, taken)).status_code == 404


async def test_a_preview_of_large_jobs_is_applied_a_few_at_a_time(web, hand, sql, monkeypatch):
    monkeypatch.setattr(previews, "BATCH_BYTES", 1000)
    hand.enqueue(*[work({"text": "x" * 600})] * 6)
    taken = await preview(web, "cancel", everything=True)
    assert sql.value("select max(cardinality(job_ids)) from previews") == 2
    assert (await apply(web, taken)).json() == {"changed": 6, "skipped": 0}


async def test_a_preview_tells_large_numbers_apart(web, hand):
    hand.enqueue(*(work({"user": 2**53 + more}) for more in (0, 1, 1)))
    assert (await preview(web, "delete", args={"user": 2**53 + 1}))["counts"] == {"available": 2}


async def test_a_preview_counts_what_its_change_can_reach(web, hand, sql):
    hand.enqueue(*[work()] * 3)
    hand.finish(completed(hand.claim(2)[0]))
    for change, states in {
        "retry": {"available", "completed"},
        "cancel": {"available", "executing"},
        "delete": {"available", "executing", "completed"},
    }.items():
        assert set((await preview(web, change, everything=True))["counts"]) == states
    assert "give a filter" in (await preview(web, "delete", tags=[]))["error"]

    sql("update previews set created_at = now() - interval '2 hours'")
    taken = await preview(web, "cancel", state=["available"])
    assert sql.column("select id::text from previews") == [taken["id"]]
    assert (await apply(web, taken)).json() == {"changed": 1, "skipped": 0}


async def test_a_workflow_is_retried_only_with_the_failures_that_were_shown(app, web, hand, sql):
    flow = Workflow("pair")
    flow.add("a", work())
    flow.add("b", work())
    url = f"/api/workflows/{(await app.workflows.enqueue(flow)).id}"
    hand.finish(failed(hand.poll()[0], "discarded"))
    seen = {"finished_at": None, "cancelled": 0, "discarded": 1}
    await web.post(f"{url}/cancel")
    assert "1 cancelled" in refusal(await web.post(f"{url}/retry", json={"shown": seen}))

    seen |= {"finished_at": (await web.get(url)).json()["finished_at"], "cancelled": 1}
    assert (await web.post(f"{url}/retry", json={"shown": seen})).json() == {"changed": 2}
    hand.finish(failed(hand.poll()[0], "discarded"))
    await web.post(f"{url}/cancel")
    refusal(await web.post(f"{url}/retry", json={"shown": seen}))
    assert sql.states() == {"cancelled": 1, "discarded": 1}


async def test_a_queues_settings_change_together_and_only_from_those_shown(app, web):
    async def change(**body):
        return await web.post("/api/queues/mail/settings", json=body)

    async def stored():
        [queue] = await app.queues.list()
        return queue.paused, queue.limit, queue.limits.rate

    await change(limit=3, rate="10/m", shown={"limit": None, "rate": None})
    for bad in ({"limit": 4, "rate": "fast"}, {"limit": 0, "rate": "1/s"}):
        assert (await change(**bad)).status_code == 400
    assert "another rate" in refusal(await change(limit=5, shown={"limit": 3, "rate": "9/60s"}))
    assert "resumed" in refusal(await change(paused=False, shown={"paused": True}))
    assert await stored() == (False, 3, Rate(10, per=60))

    await change(paused=True, limit=None, reset_limits=True, shown={"limit": 3, "rate": "10/60s"})
    assert await stored() == (True, None, None)


async def test_a_run_that_was_not_shown_is_not_stopped_interrupted_or_deleted(shop, web, sql):
    first = await shop.agent.start("hello")
    url = f"/api/conversations/{first.conversation_id}"
    message = {"text": "no", "if_busy": "interrupt", "key": "once"}
    with sql.connect() as conn:
        second = shop.agent.send_sync(first.conversation_id, "and this", conn=conn)
        calls = asyncio.gather(
            web.post(f"{url}/cancel", json={"last_run": first.id}),
            web.request("DELETE", url, json={"last_run": first.id}),
            web.post(f"{url}/messages", json={"last_run": first.id, **message}),
        )
        waiting = "select count(distinct pid) from pg_locks where not granted"
        await until(lambda: sql.value(waiting) == 3)
    assert set(map(refusal, await calls)) == {"the conversation has had a new message"}
    assert sql.column("select state from runs order by number") == ["running", "queued"]

    body = {"last_run": second.id, **message}
    sent, again = [(await web.post(f"{url}/messages", json=body)).json() for _ in range(2)]
    assert (sent, sql.value("select count(*) from runs")) == (again, 3)
    last = {"last_run": sent["run_id"]}
    assert (await web.post(f"{url}/cancel", json=last)).json() == {"changed": 2}
    assert (await web.request("DELETE", url, json=last)).status_code == 204
    assert (await web.request("DELETE", url, json=last)).status_code == 404


async def test_a_number_that_would_be_stored_as_another_is_refused(web):
    for path, body in [
        ("conversations", '{"agent": "a", "text": "hi", "context": 0.12345678901234567891}'),
        ("jobs/delete", '{"args": "{\\"price\\": 0.12345678901234567891}"}'),
    ]:
        answer = await web.post(f"/api/{path}", content=body)
        assert (answer.status_code, "would become" in answer.text) == (400, True)


async def test_a_preview_counts_the_jobs_that_would_be_cancelled_too(app, web, sql):
    flow = Workflow("chain", on_end=work())
    flow.add("a", work())
    flow.add("b", work(), after="a")
    flow.add("c", work(), after="b")
    await app.workflows.enqueue(flow)

    assert (await preview(web, "retry", state=["available"]))["dependants"] == 0
    taken = await preview(web, "delete", state=["available"])
    assert (taken["counts"], taken["dependants"]) == ({"available": 1}, 2)
    await apply(web, taken)
    assert sql.states() == {"cancelled": 2, "available": 1}


async def test_a_workflow_whose_retry_has_failed_again_is_not_as_shown(app, web, hand):
    flow = Workflow("pair")
    flow.add("a", work())
    flow.add("later", work(delay=3600))
    ref = await app.workflows.enqueue(flow)
    url = f"/api/workflows/{ref.id}/retry"
    seen = {"shown": {"finished_at": None, "cancelled": 0, "discarded": 1, "attempts": 1}}

    hand.finish(failed(*hand.poll(), "discarded"))
    assert '"attempts": 1' in html.unescape((await web.get(f"/workflows/{ref.id}")).text)
    assert (await web.post(url, json=seen)).json() == {"changed": 1}
    hand.finish(failed(*hand.poll(), "discarded"))
    assert "failed jobs have changed" in refusal(await web.post(url, json=seen))
