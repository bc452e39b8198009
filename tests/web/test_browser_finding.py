"""Through the screens: from a tenant's usage to its failed run, its cap, and its approvals."""

from decimal import Decimal

import pytest
from playwright.async_api import expect

from stepwell.agents import Caps, Conversations, RunFailed
from tests.support.waiting import until
from tests.web.browser import button, confirm, refreshed
from tests.web.test_finding import ask_for_refunds

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("failing_requests")]


def link(scope, name):
    return scope.get_by_role("link", name=name)


async def test_a_tenants_cap_is_changed_and_its_failed_run_is_found(app, shop, page):
    caps = Caps(app)
    await caps.set("acme", tokens=0)
    failed = await shop.agent.start("my parcel is lost", partition="acme", owner="ann")
    with pytest.raises(RunFailed):
        await failed.result(timeout=30)
    await caps.remove("acme")
    runs = [await shop.agent.send(failed.conversation_id, "hello?")]
    runs += [await shop.agent.start("hi", partition=tenant) for tenant in ("acme", "other")]
    for run in runs:
        await run.result(timeout=30)

    await page.goto("")
    await link(page, "Usage").click()
    await link(page, "7 days").click()
    await link(page.locator("#by-tenant"), "acme").click()
    await expect(page.locator("#by-model")).to_contain_text("scripted")
    await button(page, "Add a cap").click()
    limit = page.get_by_label("Limit").filter(visible=True)
    await limit.fill("1,500")
    await button(page, "Save the cap").click()
    await expect(page.locator(".cap .mistake")).to_contain_text("no commas")
    await limit.fill("12.50")
    await button(page, "Save the cap").click()
    await expect(page.locator("#cap-acme")).to_contain_text("$12.50 a month")
    assert (await caps.get("acme")).limit == Decimal("12.5")

    await button(page, "Change").click()
    await limit.fill("99")
    await caps.set("acme", dollars=20)
    await button(page, "Save the cap").click()
    await expect(page.locator("#toast")).to_contain_text("now has a cap of 20 dollars")
    await expect(page.locator("#cap-acme")).to_contain_text("$20.00 a month")
    await page.mouse.move(0, 0)
    await button(page, "Change").click()
    await expect(limit).to_have_value("20")
    await limit.fill("5000")
    await page.locator(":popover-open [name=unit]").select_option("tokens")
    await button(page, "Save the cap").click()
    await expect(page.locator("#cap-acme")).to_contain_text("5,000 tokens a month")
    await expect(button(page, "Change")).to_be_focused()
    await button(page, "Remove").click()
    await confirm(page, "Remove the cap")
    await expect(page.get_by_text("This tenant has no cap")).to_be_visible()
    assert await caps.get("acme") is None
    await button(page, "Add a cap").click()
    await button(page, "Cancel").click()
    await expect(limit).to_have_count(0)

    found = page.locator("#conversations tbody tr")
    await link(page, "Conversations →").click()
    await expect(found).to_have_count(2)
    await page.get_by_label("A run has failed").select_option("yes")
    await button(page, "Filter").click()
    await expect(found).to_have_count(1)
    await expect(found.locator(".cost")).to_have_text(f"${(await runs[0].info()).dollars:.4f}")
    await link(page, "Failed earlier").click()
    await expect(page.locator(":target")).to_contain_text("failed")

    filters = page.locator("#filters")
    for label, typed in {"Id": f" {failed.id} ", "Owner": "ann ", "Words": "PARCEL"}.items():
        await page.goto("conversations")
        await filters.get_by_label(label, exact=True).fill(typed)
        await button(page, "Filter").click()
        await expect(found.locator(".name")).to_have_text(["my parcel is lost"])
        await expect(button(page, "Filter")).to_be_focused()
    await expect(page.locator("#pulse")).to_have_text("not refreshed")
    await Conversations(app).delete(failed.conversation_id)
    await expect(found).to_have_text(["Deleted"])
    assert "is lost" not in await page.content()


async def test_an_approval_on_a_later_page_is_edited(shop, page):
    await ask_for_refunds(shop, ["acme", "acme", "other", "acme", "acme"])
    await page.goto("approvals")
    await page.get_by_label("Tenant").fill("acme")
    await button(page, "Filter").click()
    await expect(page.locator("#heading")).to_contain_text("4 waiting")
    await page.goto(f"{page.url}&limit=2")
    await link(page, "Newer").click()
    await expect(page.locator("#heading")).to_contain_text("3 to 4")
    card = page.locator(".approval").first
    await expect(card.locator(".whose span")).to_have_text(["Tenant acme", "Owner user3"])

    await card.get_by_text("Edit the arguments").click()
    field, mistake = card.get_by_label("Arguments"), card.locator(".mistake")
    for typed, said in {"{": "not JSON", '{"order": 9}': "order"}.items():
        await field.fill(typed)
        await button(card, "Run as edited").click()
        await expect(mistake).to_contain_text(said)
    await shop.agent.deny((await shop.agent.approvals())[0].id)
    await refreshed(page)
    await expect(field).to_have_value('{"order": 9}')
    await expect(mistake).to_contain_text("order")

    await field.fill('{"order": "9"}')
    await button(card, "Approve").click()
    await expect(mistake).to_contain_text("Nothing was approved")
    await button(card, "Run as edited").click()
    await expect(page.locator(".whose a")).to_have_text(["acme", "user4"])
    await expect(page.locator("#heading")).to_contain_text("2 to 2")
    assert await until(lambda: shop.refunds) == ["9"]

    # A deleted card is blanked where it is, and stays while the pointer is on the next one.
    await link(page, "Previous").click()
    first, second = (page.locator(".approval").nth(index) for index in (0, 1))
    await button(second, "Approve").hover()
    place = await second.bounding_box()
    await Conversations(shop.app).delete((await shop.agent.approvals())[0].conversation_id)
    await expect(first).to_have_text("Deleted")
    await refreshed(page)
    assert await second.bounding_box() == place
    await page.mouse.move(0, 0)
    await expect(page.locator(".whose a")).to_have_text(["acme", "user4"])
