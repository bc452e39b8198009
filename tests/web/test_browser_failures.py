"""In a browser, from a symptom in the queue to its cause, and to what mends it."""

import pytest
from playwright.async_api import expect

from stepwell import Job, Workflow
from tests.support.waiting import until
from tests.web.browser import button, confirm

pytestmark = pytest.mark.slow


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


@pytest.fixture
def charge(app):
    @app.worker(queue="mail", max_attempts=1)
    async def charge(job: Job):
        raise ConnectionError("the bank is down")

    return charge


async def test_an_error_leads_to_its_jobs_and_a_filter_to_a_conversation(charge, shop, page, sql):
    other = await charge.enqueue()
    await shop.discarded(), await shop.discarded()
    run = await shop.agent.start("hello", conversation_id="chat", partition="acme")
    await until(lambda: sql.states() == {"discarded": 3, "completed": 1})
    rows = page.locator("#found tbody tr")

    await page.goto("")
    await expect(link(page, "3 failing")).to_be_visible()
    await expect(page.locator("#failing-workers")).to_contain_text("in mail: 1 ConnectionError")
    await link(page, "ValueError").click()
    await expect(rows).to_have_count(2)
    shop.broken = False
    await button(page, "Retry all").click()
    await expect(page.get_by_role("dialog")).to_contain_text('failing, error "ValueError"?')
    await confirm(page, "Retry 2 jobs")
    await until(lambda: sql.states() == {"discarded": 1, "completed": 3})

    await link(page, "Clear").click()
    job_id = page.get_by_label("Job id")
    await job_id.fill("seven")
    await page.get_by_label("Worker").fill("charge")
    await button(page, "Filter").click()
    await expect(job_id).to_have_accessible_description("Write a whole number")
    await expect(job_id).to_have_value("seven")
    await expect(job_id).to_be_focused()
    await expect(button(page, "Delete all")).to_have_count(0)
    await job_id.fill(f"#{other.id}")
    await job_id.press("Enter")
    await expect(rows).to_contain_text(["the bank is down"])
    await expect(job_id).to_be_focused()

    await link(page, "Clear").click()
    await page.get_by_label("Partition").fill(" acme ")
    await page.get_by_label("Conversation id").fill(run.conversation_id)
    await button(page, "Filter").click()
    await expect(rows).to_have_count(1)
    await rows.get_by_role("link").click()
    await link(page, "chat").click()
    await expect(page.get_by_text("Heard: hello").first).to_be_visible()

    with sql.connect() as conn:
        conn.execute("select pg_current_xact_id(), 'hunter2'")
        await link(page, "Storage").click()
        shown = page.locator(f"#pid-{conn.info.backend_pid}")
        await expect(shown).to_contain_text("select pg_current_xact_id(), ?")
        await expect(shown).to_contain_text(conn.info.user)


async def test_a_workflow_of_450_jobs_leads_to_its_failure_and_is_finished(app, shop, page, sql):
    flow = Workflow("import")
    for number in range(450):
        job = shop.send.new() if number == 320 else shop.step.new()
        flow.add(str(number), job, after=[str(320 + (number - 321) // 10)] if number > 320 else [])
    ref = await app.workflows.enqueue(flow)
    await app.workflows.wait(ref.id, timeout=60)
    failed = f"320 · send #{ref.job_ids[320]}"

    await page.goto("jobs")
    await page.get_by_label("Workflow id").fill(str(ref.id))
    await page.get_by_text("More filters").click()
    await page.get_by_label("Failing").select_option("yes")
    await button(page, "Filter").click()
    await expect(page.locator("#found tbody tr")).to_contain_text([failed])

    await link(page, "Workflows").click()
    await link(page, failed).click()
    await link(page, f"import #{ref.id}").click()
    await expect(page.locator("#workflow-failed tr")).to_contain_text(["no mailbox for ann"])
    await link(page, failed).click()
    shop.broken = False
    await button(page, "Retry the workflow").click()
    await expect(page.get_by_role("dialog")).to_contain_text("129 cancelled")
    await confirm(page, "Retry 130 jobs")
    await expect(link(page, "450 completed")).to_be_visible()
    await expect(page.locator(".heading .state")).to_have_text("completed")
    assert sql.column("select id from jobs where attempt <> 1") == [ref.job_ids[320]]
