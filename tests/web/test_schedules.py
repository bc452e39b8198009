import html
import re

import pytest
from playwright.async_api import expect

from stepwell.queue.encryption.keyring import KEYS_VARIABLE, new_key
from stepwell.web import Viewer, dashboard
from tests.support.waiting import until
from tests.web.browser import button, confirm
from tests.web.shop import MARKUP

NEW_YEAR = "30 9 1 1 *"
ODD = sorted([".", "..", "a/../b", "b", "100%", "100%2F", "a+b &c#d?", "{name}", "é:ü", MARKUP])


async def set_all(app, shop, names):
    for name in names:
        await app.schedules.set(name, NEW_YEAR, shop.send.new(to=name), zone="Asia/Tokyo")


async def listed(web, **query):
    return [each["name"] for each in (await web.get("/api/schedules", params=query)).json()]


async def test_each_call_reaches_only_the_schedule_that_it_names(app, shop, web):
    await set_all(app, shop, ODD)
    assert await listed(web, prefix="100%2") == ["100%2F"]
    for position, name in enumerate(ODD):
        named = {"name": name}
        assert await listed(web, after=name, limit=2) == ODD[position + 1 : position + 3]
        assert (await web.get("/api/schedules/show", params=named)).json()["args"] == {"to": name}
        assert (await web.post("/api/schedules/pause", json=named)).json()["next_at"] is None
        assert await listed(web, paused=True) == [name]
        assert (await web.post("/api/schedules/resume", json=named)).json()["paused"] is False
        assert (await web.post("/api/schedules/delete", json=named)).status_code == 204
    assert await listed(web) == []
    for name, status in {"gone": 404, "a\x00\x1b": 400}.items():
        assert (await web.get("/schedules/show", params={"name": name})).status_code == status
        for change in ("pause", "resume", "delete"):
            answer = await web.post(f"/api/schedules/{change}", json={"name": name})
            assert answer.status_code == status


async def test_the_pages_links_keep_the_search_and_miss_no_schedule(app, shop, web):
    wanted = [f"a&{name}" for name in ODD]
    await set_all(app, shop, [*wanted, "a&paused", "z"])
    await app.schedules.pause("a&paused")
    seen, following = [], ["/schedules?prefix=a%26&paused=false&limit=3"]
    while following:
        page = (await web.get(html.unescape(following[0]))).text
        seen.append(re.findall(r'class="name" href="[^"]*"><span>(.*?)</span>', page))
        following = re.findall(r'id="older" href="([^"]*)"', page)
    assert [len(names) for names in seen] == [3, 3, 3, 1]
    assert [html.unescape(name) for names in seen for name in names] == wanted


async def test_the_pages_show_ticks_jobs_errors_and_entries_in_code(app, shop, web, sql):
    app.cron(NEW_YEAR, shop.step.new(), name="report", zone="Asia/Tokyo")
    await app.schedules.set("often", "* * * * * *", shop.send.new())
    async with app.running():
        await until(app.jobs.list)
        last = (await app.schedules.pause("often")).last_job_id
        await app.jobs.wait(last, timeout=30)
        await until(lambda: listed(web, in_code=True))
    page = (await web.get("/schedules")).text
    assert re.search(rf'href="/jobs/{last}"[^>]*><span class="state discarded">', page)
    assert "-01-01 09:30 JST" in page
    assert [each["name"] for each in (await web.get("/api/cron")).json()] == ["report"]
    assert page.count("<button disabled>Delete") == 1
    assert (await web.post("/api/schedules/delete", json={"name": "report"})).status_code == 400

    sql("update cron_entries set error = %s where name = 'report'", f"\x1b{MARKUP}")
    for path in ("/schedules?failing=true", "/schedules/show?name=report"):
        page = (await web.get(path)).text
        assert (r"\u001b&lt;img" in page, ">failing</span>" in page) == (True, True)
        assert "often" not in page


async def test_a_reader_sees_no_button_and_no_encrypted_value(make_app, serve, monkeypatch):
    monkeypatch.setenv(KEYS_VARIABLE, new_key())
    async with make_app() as app:

        @app.worker(encrypted=True)
        async def charge(job, card: str): ...

        await app.schedules.set("rent", "@monthly", charge.new(card="my visa"))
        web = await serve(dashboard(app, auth=lambda request: Viewer(read_only=True)))
        for path in ("/schedules/show", "/api/schedules/show"):
            text = (await web.get(path, params={"name": "rent"})).text
            assert "(encrypted)" in text
            assert not re.search(r'my visa|\$encrypted|action="/api', text)
        page = (await web.get("/schedules")).text
        assert ("rent" in page, 'action="/api' in page) == (True, False)
        for change in ("pause", "resume", "delete"):
            answer = await web.post(f"/api/schedules/{change}", json={"name": "rent"})
            assert answer.status_code == 403
        assert await listed(web, paused=False) == ["rent"]


@pytest.mark.slow
async def test_a_browser_finds_pauses_resumes_and_deletes_a_schedule(app, shop, page):
    await set_all(app, shop, ODD)
    await page.goto("schedules")
    await page.get_by_label("Name begins with").fill("..")
    await button(page, "Search").click()
    await expect(page.locator("tbody tr")).to_have_count(1)
    await button(page, "Pause").click()
    await expect(button(page, "Resume")).to_be_visible()
    assert [each.name for each in await app.schedules.list(paused=True)] == [".."]

    await page.locator("a.name").click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text("..")
    await button(page, "Resume").click()
    await expect(page.locator(".facts")).to_contain_text("09:30 JST")
    await button(page, "Delete").click()
    await confirm(page, "Delete schedule")
    await expect(page.locator("a.name > :first-child")).to_have_text([ODD[0], *ODD[2:]])
