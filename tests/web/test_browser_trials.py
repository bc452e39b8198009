"""From a trial's difference to what the model was sent, through the screens."""

import pytest
from playwright.async_api import expect

from stepwell.agents import Conversations
from tests.web.browser import button, confirm
from tests.web.test_browser_looks import faults_of_page
from tests.web.trials import Desk, judge

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("failing_requests")]


@pytest.fixture
def shop(shop):
    shop.desk = Desk(shop.app)
    return shop


def link(scope, name):
    return scope.get_by_role("link", name=name)


async def test_a_difference_leads_to_its_turn_which_goes_with_its_conversation(app, shop, page):
    await shop.desk.store()
    trial = await shop.desk.candidate.try_on("desk", compare=judge())
    await page.goto("./")
    await link(page, "Trials").click()
    await link(page, "desk_v2").click()
    await expect(page.locator("#progress")).to_contain_text(f"--resume {trial.id}")
    await trial.report(timeout=30)
    await expect(page.locator(".tried")).to_have_count(4)
    await expect(page.get_by_role("row", name="Cost")).to_contain_text("$0.0220$0.0440+100%")
    faults = await faults_of_page(page, "trial")

    await link(page, "Same in other words").click()
    await expect(page.locator(".tried ins")).to_have_text(["left us"])
    await link(page, "Gives another answer").click()
    await expect(page.locator(".tried :is(del, ins)")).to_have_text(["Friday", "Monday"])
    await expect(page.locator(".tried")).to_contain_text("The comparing model says: Another day.")
    await link(page, "Change of instructions").click()
    await expect(page.locator("#instructions :is(del, ins)")).to_have_text(["Never", "Always"])
    faults += await faults_of_page(page, "turn of a trial")

    await link(page, "What the model was sent").click()
    await link(page, "Previous turn").click()
    await expect(page.locator("#reply")).to_contain_text("Calls look_up")
    await page.get_by_role("heading").get_by_role("link", name="Conversation").click()
    await link(page.locator("#message-3"), "What the model was sent").click()
    await expect(page.locator("#messages .part")).to_have_count(3)
    faults += await faults_of_page(page, "turn")
    assert faults == []
    await link(page, "Read all").click()
    await expect(page.locator("pre")).to_contain_text("Never refund.")
    await page.go_back()

    # An open turn asks only whether it still exists.
    async with page.expect_request(lambda sent: sent.resource_type == "fetch") as asking:
        pass
    assert (await asking.value).url.endswith("/waits")
    await Conversations(app).delete("wrong")
    await expect(page.locator("main")).to_contain_text("This no longer exists")

    await page.goto(f"./trials/{trial.id}")
    await page.mouse.move(0, 0)
    await expect(page.locator(".tried")).to_have_count(3)
    await Conversations(app).delete("tools")
    await expect(page.locator(".tried")).to_have_count(2)
    await link(page, "Change of instructions").first.click()
    await expect(page.locator("#replies")).to_be_visible()
    await trial.delete()
    await expect(page.locator("main")).to_contain_text("This no longer exists")


async def test_a_trial_is_cancelled_and_deleted(shop, page):
    await shop.desk.store(["1"])
    trial = await shop.desk.candidate.try_on("desk", compare=judge())
    await page.goto(f"./trials/{trial.id}")
    assert await faults_of_page(page, "waiting trial") == []
    await button(page.locator("main"), "Cancel trial").click()
    await confirm(page, "Cancel trial")
    await expect(link(page, "Skipped")).to_have_text("Skipped 2")
    await button(page.locator("main"), "Delete trial").click()
    await confirm(page, "Delete trial")
    await expect(page.locator("#trials")).to_contain_text("No trials yet")
