import html

import pytest

from stepwell import Job, Rate, Workflow
from stepwell.queue.encryption.keyring import new_key
from stepwell.runtime.client import search
from stepwell.web import dashboard
from stepwell.web.reads import related_jobs
from tests.support.waiting import until


async def every_page(web, **query):
    ids, cursor = [], ""
    while cursor is not None:
        found = (await web.get("/api/jobs", params={**query, "cursor": cursor})).json()
        ids += [job["id"] for job in found["jobs"]]
        cursor = found["next"]
    return ids


@pytest.mark.parametrize("seconds", [0, 60], ids=["out of time", "with time"])
@pytest.mark.slow
async def test_paging_finds_what_the_filter_does_once_each(app, shop, web, monkeypatch, seconds):
    monkeypatch.setattr(search, "SECONDS", seconds)
    monkeypatch.setattr(search, "SLICE", 4)
    workflow = Workflow("held")
    workflow.add("only", shop.send.new(to="bob"))
    async with app.running():
        kinds = [shop.step.new(), shop.send.new(to="bob").options(tags=["vip"]), shop.send.new()]
        refs = await app.enqueue_many(
            kinds[number % 3].options(delay=3600 * (number % 4 == 0)) for number in range(30)
        )
        await app.workflows.wait((await app.workflows.enqueue(workflow)).id, timeout=30)
        for number, ref in enumerate(refs):
            if number % 4:
                await app.jobs.wait(ref.id, timeout=30)

    for filter in (
        {},
        {"state": "completed"},
        {"state": ["discarded", "scheduled"]},
        {"queue": "mail", "tags": "vip"},
        {"worker": "step"},
        {"args": {"to": "bob"}},
    ):
        expected = [job.id for job in await app.jobs.list(**filter)]
        query = {**filter, "args": '{"to": "bob"}'} if "args" in filter else filter
        found = await every_page(web, limit=3, **query)
        assert expected
        assert (found if seconds else sorted(found, reverse=True)) == expected, filter


async def test_a_search_by_id_walks_over_no_other_job(app, shop, monkeypatch):
    monkeypatch.setattr(search, "SECONDS", 0)
    monkeypatch.setattr(search, "SLICE", 4)
    refs = await app.enqueue_many(shop.step.new() for _ in range(20))
    await app.jobs.cancel_many(ids=[ref.id for ref in refs[::2]])
    found = await app.jobs.search(ids=[refs[0].id, refs[1].id])
    assert [job.state for job in found.jobs] == ["available", "cancelled"]
    assert found.next is None


async def test_one_job_is_retried_cancelled_and_deleted(app, shop, web):
    url = f"/api/jobs/{(await shop.send.enqueue(to='bob')).id}"
    for change, changed, state in [
        ("cancel", 1, "cancelled"),
        ("cancel", 0, "cancelled"),
        ("retry", 1, "available"),
    ]:
        assert (await web.post(f"{url}/{change}")).json() == {"changed": changed}
        assert (await web.get(url)).json()["state"] == state
    await web.delete(url)
    assert (await web.get(url)).status_code == 404


async def test_many_jobs_are_changed_only_by_a_filter_that_says_something(app, shop, web, sql):
    await app.enqueue_many([shop.send.new(), shop.send.new(), shop.step.new()])
    for body in ({}, {"tags": []}, {"args": {}}, {"queues": ["mail"]}, {"state": None}):
        assert (await web.post("/api/jobs/delete", json=body)).status_code == 400, body
    misplaced = await web.post("/api/jobs/delete?queue=mail", json={"everything": True})
    assert (misplaced.status_code, "queue" in misplaced.text) == (400, True)
    assert (await web.post("/api/jobs/delete", json={"ids": []})).json() == {"changed": 0}

    assert (await web.post("/api/jobs/cancel", json={"queue": ["mail"]})).json() == {"changed": 2}
    assert sql.states() == {"cancelled": 2, "available": 1}
    await web.post("/api/jobs/retry", json={"state": ["cancelled"]})
    assert sql.states() == {"available": 3}
    assert (await web.post("/api/jobs/delete", json={"everything": True})).json() == {"changed": 3}


@pytest.mark.parametrize("name", ["mail", "a/b %2F?#é"])
async def test_a_queue_is_steered(app, web, name):
    url = "/api/queues/" + "".join(f"%{byte:02X}" for byte in name.encode())
    await web.post(f"{url}/pause")
    await web.post(f"{url}/scale", json={"limit": 3})
    await web.post(f"{url}/limits", json={"global_limit": 2, "rate": "10/m"})
    await web.post(f"{url}/limits", json={"partition_limit": 1})
    [queue] = await app.queues.list()
    assert (queue.name, queue.paused, queue.limit) == (name, True, 3)
    assert (queue.limits.global_limit, queue.limits.rate) == (2, Rate(10, per=60))

    await web.post(f"{url}/resume")
    await web.post(f"{url}/scale", json={"limit": None})
    await web.delete(f"{url}/limits")
    assert await app.queues.list() == []


async def test_bad_input_is_named(web):
    for method, url, body, cause in [
        ("GET", "/api/jobs/99999999999999999999", None, "id"),
        ("GET", "/api/jobs?state=done", None, "state"),
        ("GET", "/api/jobs?limit=0", None, "limit"),
        ("GET", "/api/jobs?limit=1&limit=2", None, "limit"),
        ("GET", "/api/jobs/1?id=2", None, "id"),
        ("POST", "/api/jobs/1/cancel", b'{"id": 2}', "id"),
        ("GET", "/api/jobs?cursor=7", None, "cursor"),
        ("GET", "/api/jobs?args=%7B", None, "args"),
        ("GET", "/api/jobs?queue=%00", None, "queue"),
        ("GET", "/api/jobs?created_after=soon", None, "created_after"),
        ("GET", "/api/activity?queue=%00", None, "queue"),
        ("GET", "/api/conversations/%00/events", None, "id"),
        ("GET", "/api/conversations?cursor=x", None, "cursor"),
        ("POST", "/api/queues/mail/scale", b'{"limit": 0}', "limit"),
        ("POST", "/api/queues/mail/limits", b'{"rate": "fast"}', "rate"),
        ("POST", "/api/jobs/retry", b"[]", "object"),
        ("POST", "/api/jobs/retry", b"\xff", "JSON"),
        ("POST", "/api/jobs/retry", b"[" * 100_000, "JSON"),
    ]:
        answer = await web.request(method, url, content=body)
        assert (answer.status_code, cause in answer.json()["error"]) == (400, True), url


async def test_arguments_that_python_cannot_hold_are_shown_as_text(web, sql):
    for args in ('{"size": 1e400}', f'{{"size": {"9" * 5000}}}'):
        [job] = sql.column(f"select enqueue('measure', '{args}')")
        assert (await web.get(f"/api/jobs/{job}")).json()["args"] == {"$unreadable": args}
        assert args[9:-1] in (await web.get(f"/jobs/{job}")).text


async def test_long_arguments_can_be_read_whole(shop, web):
    url = f"/jobs/{(await shop.send.enqueue(to=(to := 'ann, ' * 10_000))).id}"
    page = (await web.get(url)).text
    assert (to in page, f'href="{url}/args"' in page) == (False, True)
    assert to in (await web.get(f"{url}/args")).text


async def test_a_result_that_could_not_be_stored_is_explained(app, web):
    @app.worker
    async def measure(job: Job):
        return float("nan")

    async with app.running():
        ref = await measure.enqueue()
        await app.jobs.wait(ref.id, timeout=30)
    cause = (await web.get(f"/api/jobs/{ref.id}")).json()["result_error"]["message"]
    page = html.unescape((await web.get(f"/jobs/{ref.id}")).text)
    assert f"its result was not stored: {cause}" in page


async def test_an_unforeseen_error_is_answered_like_any_other(app, web, monkeypatch, caplog):
    monkeypatch.setattr(search, "summaries", None)
    answer = await web.get("/api/jobs")
    assert (answer.status_code, "log" in answer.json()["error"]) == (500, True)
    assert "TypeError" in caplog.text
    assert "<h1>Internal Server Error</h1>" in (await web.get("/jobs")).text


async def test_a_job_that_waits_names_its_signal(app, web):
    @app.worker
    async def ship(job: Job):
        return await job.signal("paid:7", timeout=3600)

    async def is_waiting():
        return (await app.jobs.get(ref.id)).awaiting

    async with app.running():
        ref = await ship.enqueue()
        await until(is_waiting)
    page = (await web.get(f"/jobs/{ref.id}")).text
    assert ("paid:7" in page, "has not been run" in page) == (True, False)


async def test_successors_are_found_among_many_other_jobs(app, shop, monkeypatch):
    monkeypatch.setattr(related_jobs, "_REACH", 4)
    first = await shop.step.enqueue(more=1)
    for _ in range(2):
        await app.enqueue_many([shop.send.new().options(delay=3600)] * 100)
        async with app.running():
            job = await app.jobs.wait(first.id, timeout=30)
    [successor] = await app.jobs.list(worker="step", args={"more": 0})
    assert await app._core.database.run(related_jobs.successors(job)) == [successor.id]


async def test_what_is_encrypted_stays_hidden_though_the_server_has_the_key(make_app, serve):
    app = make_app(encryption_keys=[new_key()])

    @app.worker(encrypted=True, max_attempts=1)
    async def verify(job: Job, passport: str, fail: bool) -> str:
        if fail:
            raise ValueError(passport)
        return passport

    async with app.running():
        refs = await app.enqueue_many(verify.new(passport="X 123" * 99, fail=f) for f in (0, 1))
        for ref in refs:
            await app.jobs.wait(ref.id, timeout=30)
        web = await serve(dashboard(app, auth="loopback"))
        for path in ("/jobs", *(f"/jobs/{ref.id}" for ref in refs)):
            for text in ((await web.get(path)).text, (await web.get(f"/api{path}")).text):
                assert "(encrypted)" in text
                assert "X 123" not in text
                assert "gAAAAA" not in text
        for part in ("args", "result"):
            text = (await web.get(f"/jobs/{refs[0].id}/{part}")).text
            assert ("(encrypted)" in text, "X 123" in text, "gAAAAA" in text) == (1, 0, 0)
