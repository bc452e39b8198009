"""The dashboard by keyboard alone, and a page whose subject is deleted while it is open."""

import pytest
from playwright.async_api import expect

from stepwell.agents import Conversations
from tests.support.waiting import until
from tests.web.browser import button

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("failing_requests")]

HAS_FOCUS = "element => element === document.activeElement"
HAS_RING = "getComputedStyle(document.activeElement).outlineStyle !== 'none'"


async def tab_to(page, target):
    await expect(target).to_be_visible()
    for _ in range(100):
        await page.keyboard.press("Tab")
        if await target.evaluate(HAS_FOCUS):
            assert await page.evaluate(HAS_RING)
            return
    pytest.fail(f"Tab does not reach {target}")


async def enter_on(page, target):
    await tab_to(page, target)
    await page.keyboard.press("Enter")


async def open_section(page, name):
    await enter_on(page, page.get_by_label("Sections").get_by_role("link", name=name))
    await expect(page.get_by_role("heading", level=1)).to_have_text(name)
    await page.wait_for_load_state()
    await enter_on(page, page.get_by_role("link", name="Skip to the content"))
    await expect(page.get_by_role("main")).to_be_focused()


async def test_the_keyboard_keeps_its_place_and_presses_nothing_unseen(app, shop, page, sql):
    jobs = [await shop.discarded(to) for to in ("ann", "bob\n" * 99)]
    for order in (7, 8):
        await shop.agent.start(f"refund {order}")
    await until(lambda: sql.value("select count(*) from approvals") == 2)
    keys, posts = page.keyboard, []
    page.on("request", lambda sent: sent.method == "POST" and posts.append(sent.url.split("/")[-1]))

    await page.goto("")
    row = page.locator("#queue-mail")
    await tab_to(page, button(row, "Pause"))
    await keys.down("Enter")
    await expect(button(row, "Resume")).to_be_focused()
    for _ in range(3):
        await keys.down("Enter")  # It is still held.
    await keys.up("Enter")
    await keys.press("Enter")
    await expect(page.locator("#toast")).to_contain_text("that key did nothing")
    assert posts == ["settings"]

    await enter_on(page, button(row, "Scale"))
    await tab_to(page, button(row, "Save"))
    await keys.press("Tab")
    await expect(row.get_by_label("At once, on each node")).to_be_focused()
    await keys.type("3\n")
    await expect(row).to_contain_text("scaled to 3")
    await expect(button(row, "Scale")).to_be_focused()

    await open_section(page, "Approvals")
    await enter_on(page, button(page, "Approve").first)
    await expect(page.locator(".approval")).to_have_count(1)
    await expect(page.locator(".approval")).to_be_focused()
    await keys.press("Enter")
    await enter_on(page, button(page, "Deny"))
    await expect(page.locator(":focus")).to_contain_text("Nothing to approve")
    assert posts[2:] == ["approve", "deny"]

    await open_section(page, "Jobs")
    await tab_to(page, page.get_by_label(f"Select job {jobs[0]}", exact=True))
    await keys.press("Space")
    await enter_on(page, button(page, "Delete selected"))
    await keys.press("Escape")
    await expect(button(page, "Delete selected")).to_be_focused()
    await keys.press("Enter")
    await enter_on(page, button(page, "Delete 1 job"))
    await expect(page.locator(f"#job-{jobs[0]}")).to_be_hidden()
    await expect(page.locator("#matching")).to_be_focused()

    await enter_on(page, page.get_by_role("link", name=f"send #{jobs[1]}"))
    traceback = page.locator("details pre")
    await tab_to(page, traceback)
    await expect(traceback).to_have_attribute("tabindex", "0")
    await enter_on(page, button(page, "Retry"))  # The queue is paused, so the job stays.
    await expect(button(page, "Cancel job")).to_be_focused()
    await enter_on(page, button(page, "Delete job"))
    await enter_on(page, button(page.get_by_role("dialog"), "Delete job"))
    await expect(page.get_by_role("heading", name="Jobs", exact=True)).to_be_focused()


async def test_a_deleted_conversation_leaves_its_page_whatever_holds_it(app, shop, page):
    run = await shop.agent.start("I live at 12 Elm Street")
    await run.result(timeout=30)
    address = f"**/conversations/{run.conversation_id}"
    await page.goto(f"conversations/{run.conversation_id}")
    await page.locator(".message.user p").select_text()
    await page.route(address, lambda route: route.fulfill(status=404, body="A proxy's page"))
    await expect(page.locator("#pulse")).to_have_text("failing")
    assert "Elm Street" in await page.title()
    await page.unroute(address)

    await button(page, "Delete").press("Enter")
    await expect(page.get_by_role("dialog")).to_be_visible()
    await Conversations(app).delete(run.conversation_id)
    await expect(page.get_by_role("heading", name="This no longer exists")).to_be_visible()
    await expect(page.locator("#pulse")).to_have_text("gone")
    await expect(page.get_by_role("dialog")).to_be_hidden()
    await expect(page.locator(":focus")).to_contain_text("This no longer exists")
    assert "Elm Street" not in await page.content()
