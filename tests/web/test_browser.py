import re

import pytest
from playwright.async_api import expect

from stepwell import NewJob, Workflow
from stepwell.runtime.client import search
from tests.support.waiting import until
from tests.web.browser import SECRET, button, confirm
from tests.web.shop import MARKUP

pytestmark = pytest.mark.slow


async def test_jobs_are_retried_singly_and_deleted_together(shop, page, sql):
    first, second, _ = [await shop.discarded(to) for to in (MARKUP, "bob", "eve")]
    shop.broken = False
    await page.goto("jobs?state=discarded")
    await page.get_by_role("link", name=f"send #{first}").click()
    await button(page, "Retry").click()
    await expect(page.locator(".heading .state")).to_have_text("completed")
    await expect(page.get_by_text("sent to <img")).to_be_visible()

    await page.goto("jobs?state=discarded")
    await page.get_by_label(f"Select job {second}").check()
    await button(page, "Retry selected").click()
    await expect(page.locator("#found tbody tr")).to_have_count(1)
    await button(page, "Delete all").click()
    await confirm(page, "Delete 1 job")
    await expect(page.get_by_text("No job matches")).to_be_visible()
    await until(lambda: sql.states() == {"completed": 2})


async def test_a_search_goes_on_by_itself(app, shop, page, monkeypatch):
    monkeypatch.setattr(search, "SECONDS", 0)
    monkeypatch.setattr(search, "SLICE", 5)
    jobs = [shop.send.new(), *[shop.step.new()] * 20]
    oldest, *_ = await app.enqueue_many(job.options(delay=3600) for job in jobs)
    await page.goto("jobs")
    await page.get_by_label("Worker").fill("send")
    await button(page, "Filter").click()
    await expect(page.get_by_text("That is all.")).to_be_visible()
    await expect(page.locator("#found .name")).to_have_text([f"send #{oldest.id}"])
    await expect(page.locator("#pulse")).to_have_text("paused")
    await app.jobs.delete(oldest.id)
    await expect(page.locator("#found tbody tr")).to_have_text(["Deleted"])


async def test_a_search_that_is_cut_off_can_be_taken_further(
    app, shop, page, monkeypatch, complaints
):
    monkeypatch.setattr(search, "SECONDS", 0)
    monkeypatch.setattr(search, "SLICE", 5)
    jobs = [shop.send.new(), *[shop.step.new()] * 20]
    oldest, *_ = await app.enqueue_many(job.options(delay=3600) for job in jobs)
    await page.route(re.compile("cursor="), lambda route: route.fulfill(status=503), times=1)
    async with page.expect_response(re.compile("cursor=")):
        await page.goto("jobs?worker=send")
    await page.get_by_role("link", name="Search further").click()
    await expect(page.locator("#found .name")).to_have_text([f"send #{oldest.id}"])
    assert "503" in complaints.pop()


async def test_the_buttons_for_all_that_match_come_with_the_first_match(shop, page):
    await page.goto("jobs?state=discarded")
    await expect(button(page, "Retry all")).to_be_hidden()
    await shop.discarded()
    await expect(button(page, "Retry all")).to_be_visible()


async def test_a_queue_is_paused_scaled_and_resumed(app, shop, page, sql):
    await page.goto("")
    row = page.locator("#queue-mail")
    await button(row, "Pause").click()
    await expect(row.get_by_text("paused")).to_be_visible()
    assert sql.column("select name from queues where paused") == ["mail"]

    await button(row, "Scale").click()
    await row.get_by_label("At once, on each node").fill("3")
    await page.keyboard.press("Enter")
    await expect(row).to_contain_text("scaled to 3")
    await button(row, "Scale").click()
    await row.get_by_label("Rate, in all").fill("10/m")
    await button(row, "Save").click()
    await expect(row).to_contain_text("10/60s")
    assert [each.overridden for each in await app.queues.list() if each.paused] == [("rate",)]
    await button(row, "Resume").click()
    await expect(button(row, "Pause")).to_be_enabled()

    await shop.discarded()
    await expect(page.get_by_role("img", name="Failures over time")).to_be_visible()


async def test_a_stream_is_followed_and_answered(shop, page):
    await page.goto("conversations")
    await button(page, "New conversation").click()
    await page.get_by_label("Message").fill("slowly")
    await button(page, "Start").click()
    replies = page.locator(".message.assistant > p:visible")
    await expect(replies).to_have_text(["First half,"])
    await page.reload()
    await expect(replies).to_have_text(["First half,"])
    shop.go_on.set()
    await expect(page.locator(".run .state")).to_have_text("completed")
    await expect(replies).to_have_text(["First half, second half."])

    await page.get_by_label("Message").fill(MARKUP)
    await page.keyboard.press("Enter")
    await expect(replies).to_have_text(["First half, second half.", f"Heard: {MARKUP}"])


async def test_a_reply_cannot_be_turned_round_while_it_streams(shop, page):
    run = await shop.agent.start("slowly\u202e\U000e0041")
    await page.goto(f"conversations/{run.conversation_id}")
    await expect(page.locator("#draft")).to_have_text(r"First half\u202e\udb40\udc41,")


async def test_calls_are_approved_and_denied(shop, page):
    await page.goto("approvals")
    run = await shop.agent.start("refund 7")
    await button(page, "Approve").click()
    await expect(page.get_by_text("Nothing to approve")).to_be_visible()
    assert (await run.result(timeout=30)).output == "Heard: refunded 7"

    await page.goto(f"conversations/{run.conversation_id}")
    run = await shop.agent.send(run.conversation_id, "refund 8")
    await page.get_by_label("Reason").fill("too late")
    await button(page, "Deny").click()
    assert "too late" in (await run.result(timeout=30)).output
    assert shop.refunds == ["7"]

    run = await shop.agent.send(run.conversation_id, "refund 9")
    await until(shop.agent.approvals)
    await page.goto("approvals")
    await page.get_by_text("Edit the arguments").click()
    await page.get_by_label("Arguments").fill("{}")
    await button(page, "Run as edited").click()
    await expect(page.locator(".mistake")).to_contain_text('"order" cannot be removed')
    await page.get_by_label("Arguments").fill('{"order": "10"}')
    await button(page, "Run as edited").click()
    await run.result(timeout=30)
    assert shop.refunds == ["7", "10"]


async def test_a_double_click_does_not_approve_the_call_that_takes_its_place(shop, page):
    await shop.agent.start("refund 7")
    await until(shop.agent.approvals)
    second = await shop.agent.start("refund 8")
    await page.goto("approvals")
    await expect(button(page, "Approve")).to_have_count(2)
    sent = []
    page.on("request", lambda each: each.method == "POST" and sent.append(each.url.split("/")[-1]))
    await button(page, "Approve").first.click()
    await expect(button(page, "Approve")).to_have_count(1)
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)
    await button(page, "Deny").click(timeout=10_000)
    await second.result(timeout=30)
    assert sent == ["approve", "deny"]


async def test_signing_in_and_out(page, complaints):
    await page.goto("/locked/jobs")
    await page.get_by_label("Token").fill(SECRET)
    await button(page, "Sign in").click()
    await expect(page.get_by_role("heading", name="Jobs")).to_be_visible()
    await button(page, "Sign out").click()
    await expect(page.get_by_label("Token")).to_be_visible()
    assert all("401" in each for each in complaints)
    complaints.clear()


# Those that reach past the window, or past any box that cuts them off.
OUT_OF_SIGHT = """parts => parts.filter(part => {
    const { right } = part.getBoundingClientRect();
    for (let box = part; (box = box.parentElement); ) {
        const cuts = !box.parentElement || getComputedStyle(box).overflowX !== "visible";
        if (cuts && right > box.getBoundingClientRect().right + 1) return true;
    }
}).map(part => part.textContent)"""


async def test_long_names_push_nothing_out_of_sight_at_any_width(app, shop, page, sql):
    workflow = Workflow("long " * 20)
    workflow.add("a", shop.send.new(to="x" * 500))
    flow = await app.workflows.enqueue(workflow)
    await app.queues.pause("long" * 20)
    unserved = await app.enqueue(NewJob.named("long" * 20, {}))
    # Its age is then wide, however soon the page is loaded.
    sql(f"update live_jobs set run_at = now() - interval '10000 days' where id = {unserved.id}")
    run = await shop.agent.start("refund " + "x" * 500)
    await until(shop.agent.approvals)

    schedule = await app.schedules.set("w" * 128, "1 0 0 1 1 *", shop.send.new(), zone="Asia/Dili")
    for path in (
        *("", "jobs", "workflows", "schedules", "conversations", "approvals", "storage"),
        f"jobs/{flow.job_ids[0]}",
        f"workflows/{flow.id}",
        f"schedules/show?name={schedule.name}",
        f"conversations/{run.conversation_id}",
    ):
        assert (await page.goto(f"./{path}")).ok
        for width in (375, 810, 1060):
            await page.set_viewport_size({"width": width, "height": 700})
            assert await page.evaluate("document.documentElement.scrollWidth") == width, path
            parts = page.locator("button, th, nav a, .state, .name .tag, .name .faint")
            assert await parts.evaluate_all(OUT_OF_SIGHT) == [], (path, width)
