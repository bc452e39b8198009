"""One conversation's page, as a developer on call uses it."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from stepwell import Next
from stepwell.agents import Agent, Context, Conversations, ModelError, Reply, Usage
from stepwell.agents.steps import workers
from stepwell.testing import ScriptedModel
from tests.web.browser import button, confirm
from tests.web.test_explaining import PRICES, costs_on

pytestmark = pytest.mark.slow

SELECT = "(node) => getSelection().selectAllChildren(node)"


class Research:
    """A lead that fans out to 20 researchers, of which one fails. Its model is down at first."""

    def __init__(self, app):
        self.is_down = True
        researcher = Agent(app, "researcher", model=ScriptedModel(self._look), prices=PRICES)
        model = ScriptedModel(self._sum_up, max_tokens=5000)
        self.lead = Agent(app, "lead", model=model, prices=PRICES)

        @self.lead.step(on="message")
        async def plan(ctx: Context):
            topics = (researcher.new(f"Look into topic {n}") for n in range(20))
            return Next(*topics, then=self.lead.turn.new())

    def _look(self, messages):
        if messages[-1].text.endswith(" 17"):
            raise ModelError("the prompt was refused", status=400)
        return Reply("Found it.", usage=Usage(113, 17))

    def _sum_up(self, messages):
        if self.is_down:
            raise ModelError("the provider answered 500", retryable=True, status=500)
        return Reply("A long report. " * 400 + "The very end.", usage=Usage(70, 1500))


@pytest.fixture
def research(app, monkeypatch):
    monkeypatch.setattr(workers, "backoff", lambda *_: 600)
    return Research(app)


async def test_from_a_failing_run_to_its_job_its_cost_and_its_failed_child(app, research, page):
    run = await research.lead.start("Report on everything", partition="acme")
    await page.goto(url := f"conversations/{run.conversation_id}")
    waits, card = page.locator("#waits"), page.locator(".run")
    await expect(waits).to_contain_text(re.compile(r"attempt 2 of at most 8, in \d+m"))
    await expect(waits).to_contain_text("ModelError: the provider answered 500")
    await expect(card.locator(".bar .state")).to_have_text("failing")
    sent = waits.get_by_role("link", name="What the model was sent")
    await expect(sent).to_have_attribute("href", re.compile("/turns/1$"))

    await waits.get_by_role("link", name=re.compile(r"Job \d")).click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text("lead.turn")
    research.is_down = False
    await app.jobs.retry(int(page.url.rpartition("/")[2]))
    await page.goto(url)
    await expect(card.locator(".bar .state")).to_have_text("completed")
    await expect(card.get_by_role("row").filter(has_text="~")).to_contain_text("failed")
    total, rows = costs_on(await page.content())
    assert sum(rows) == total == round((await run.info()).dollars, 6)

    await page.get_by_role("link", name="Read all 6,013 characters").click()
    await expect(page.locator("pre")).to_contain_text("The very end.")
    await page.go_back()
    children = page.locator(".fan-out .child")
    await expect(children).to_have_count(8)
    await card.get_by_role("link", name="Show 12 more").click()
    await expect(children).to_have_count(20)
    await expect(children.first).to_contain_text(re.compile(r"failed\s+Look into topic 17"))
    await children.first.get_by_role("link", name="researcher").click()
    await expect(page.locator(".remark")).to_contain_text("the prompt was refused")

    await page.goto("jobs?state=discarded")
    await button(page, "Retry all").click()
    await expect(page.locator("#toast")).to_contain_text("leaves out 2 jobs")


@pytest.mark.usefixtures("failing_requests")
async def test_nothing_that_was_written_is_lost_or_merged_until_it_is_deleted(app, shop, page):
    run = await shop.agent.start("slowly")
    conversation = run.conversation_id
    await page.goto(f"conversations/{conversation}")
    await expect(page.locator("#draft")).to_have_text("First half,")

    async def hold(route):
        await page.keyboard.type("and then")
        await route.continue_()

    await page.route("**/messages", hold, times=1)
    await page.get_by_label("Message").fill("ship it")
    await page.keyboard.press("Enter")
    await expect(page.locator(".message.unseen")).to_contain_text(re.compile(r"queued\s+ship it"))
    await expect(page.get_by_label("Message")).to_have_value("and then")

    await button(page, "Stop, and drop 1 queued message").click()
    await expect(page.get_by_role("dialog")).to_contain_text("“ship it”")
    await shop.agent.send(conversation, "wait, no")
    await confirm(page, "Stop and drop")
    await expect(page.locator("#toast")).to_contain_text("has had a new message")
    await page.mouse.move(0, 0)
    await button(page, "Stop, and drop 2 queued messages").click()
    await expect(page.get_by_role("dialog")).to_contain_text("“ship it” “wait, no”")
    await confirm(page, "Stop and drop")
    dropped = page.locator(".message").filter(has_text="dropped before the agent saw it")
    await expect(dropped.locator("p")).to_have_text(["ship it", "wait, no"])

    await dropped.first.evaluate(SELECT)
    for text in ("one", "two"):
        await (await shop.agent.send(conversation, text)).result(timeout=30)
    bubbles = page.locator("#drafting p")
    await expect(bubbles).to_have_text(["one", "Heard: one", "two", "Heard: two"])
    await expect(page.locator("#pulse")).to_have_text("paused")

    browser = page.context.browser
    hidden, text = await browser.new_page(), await browser.new_page()
    await hidden.add_init_script("Object.defineProperty(document, 'hidden', {value: true})")
    await asyncio.gather(hidden.goto(page.url), text.goto(f"{page.url}/texts/message-0"))
    await expect(hidden).to_have_title(re.compile("slowly"))
    await Conversations(app).delete(conversation)
    for tab in (page, hidden, text):
        await expect(tab.locator("main")).to_contain_text("It has been deleted")
        assert re.findall("slowly|ship it|Heard", await tab.content()) == []

    run = await shop.agent.start("refund A1")
    await page.goto(f"conversations/{run.conversation_id}")
    await expect(page.locator(".run .bar .state")).to_have_text("needs approval")
    await page.get_by_label("Message").fill("slowly")
    await page.locator("a.sent").click()
    await page.wait_for_url("**/turns/1")
    await page.go_back()
    await expect(page.get_by_label("Message")).to_have_value("slowly")
    await button(page, "Send").click()
    await expect(page.get_by_role("dialog")).to_contain_text("so refund will not run")
    await confirm(page, "Send and withdraw")
    await expect(page.locator("#draft")).to_have_text("First half,")
    await button(page, "Stop").click()
    await expect(button(page, "Resume")).to_be_visible()
    await page.mouse.move(0, 0)
    await button(page, "Resume").click()
    await expect(page.locator(".run")).to_have_count(3)
