"""In a browser, an action reaches what was shown and named, and nothing else."""

import pytest
from playwright.async_api import expect

from stepwell import Rate, Workflow
from tests.support.waiting import until
from tests.web.browser import button, confirm, refreshed

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("failing_requests")]


async def approvals(shop, *orders):
    for count, order in enumerate(orders, 1):
        await shop.agent.start(f"refund {order}")
        await until(lambda count=count: has_approvals(shop, count))
    return await shop.agent.approvals()


async def has_approvals(shop, count):
    return len(await shop.agent.approvals()) == count


async def click_in_place(page):
    await page.mouse.down()
    await page.mouse.up()


async def test_delete_all_names_its_filter_and_takes_only_what_it_counted(app, shop, page, sql):
    later = [job.options(delay=3600) for job in (shop.send.new(), shop.step.new())]
    first, *_ = await app.enqueue_many([later[0]] * 3 + [later[1]])
    await page.goto("jobs?state=scheduled")
    await page.get_by_label("Worker").fill("send")
    await expect(button(page, "Delete all")).to_be_hidden()
    await button(page, "Filter").click()
    await expect(page.locator("#found tbody tr")).to_have_count(3)
    await page.go_back()
    await expect(page.locator("#found tbody tr")).to_have_count(4)
    await expect(page.get_by_label("Worker")).to_have_value("")
    await page.go_forward()

    await button(page, "Delete all").click()
    dialog = page.get_by_role("dialog")
    await expect(dialog).to_contain_text('match state scheduled, worker "send"?')
    await expect(dialog.get_by_label("3 scheduled")).to_be_checked()
    await app.enqueue(later[0])
    await app.jobs.cancel(first.id)
    await confirm(page, "Delete 3 jobs")
    await expect(page.locator("#toast")).to_contain_text("Deleted 2 jobs, and left 1 alone")
    assert sql.states() == {"cancelled": 1, "scheduled": 2}


async def test_delete_all_counts_the_jobs_that_it_would_cancel_too(app, shop, page):
    flow = Workflow("pair")
    flow.add("first", shop.send.new().options(delay=3600))
    flow.add("second", shop.send.new(), after="first")
    await app.workflows.enqueue(flow)
    await page.goto("jobs?state=scheduled")
    await button(page, "Delete all").click()
    await expect(page.get_by_role("dialog")).to_contain_text("also cancels up to 1 waiting job")


async def test_retry_all_runs_completed_jobs_again_only_if_they_are_ticked(app, shop, page, sql):
    dead = await shop.discarded()
    shop.broken = False
    for ref in await app.enqueue_many([shop.send.new()] * 2):
        await app.jobs.wait(ref.id, timeout=30)
    await page.goto(f"jobs/{dead}")
    await page.get_by_role("link", name="send", exact=True).click()
    await button(page, "Retry all").click()
    await page.get_by_label("2 completed").check()
    await expect(button(page, "Retry 3 jobs")).to_be_visible()
    await page.get_by_label("2 completed").uncheck()
    await confirm(page, "Retry 1 job")
    await until(lambda: sql.states() == {"completed": 3})
    assert sql.column("select attempt from jobs order by id") == [2, 1, 1]


async def test_ticked_jobs_are_not_retried_if_one_has_completed_since(app, shop, page, sql):
    first, second = await shop.discarded(), await shop.discarded()
    await page.goto("jobs")
    await page.get_by_label("Select all on this page").check()
    shop.broken = False
    await app.jobs.retry(first)
    await app.jobs.wait(first, timeout=30)
    await button(page, "Retry selected").click()
    await expect(page.get_by_role("dialog")).to_contain_text("2 discarded")
    await confirm(page, "Retry 2 jobs")
    await expect(page.locator("#toast")).to_have_text(
        f"Nothing was done: job {first} is now completed"
    )
    assert sql.column("select attempt from jobs order by id") == [2, 1]
    await expect(page.locator("#chosen output")).to_have_text("1 selected: 1 discarded")
    await expect(page.get_by_label(f"Select job {second}")).to_be_checked()


async def test_no_other_approval_is_hit_by_a_resting_pointer(shop, page):
    first, *_ = await approvals(shop, 7, 8, 9)
    await page.goto("approvals")
    await button(page, "Approve").first.hover()
    await shop.agent.deny(first.id)
    await refreshed(page)
    await expect(page.locator("#pulse")).to_have_text("paused")
    await click_in_place(page)
    await expect(page.locator("#toast")).to_have_text("Too late: it was already decided")

    await expect(button(page, "Approve")).to_have_count(2)
    box = await button(page, "Approve").first.bounding_box()
    await page.mouse.move(box["x"] + box["width"] / 2 + 2, box["y"] + box["height"] / 2)
    await click_in_place(page)
    await expect(page.locator("#toast")).to_contain_text("The page changed under the pointer")
    assert await has_approvals(shop, 2)
    await click_in_place(page)
    assert await until(lambda: shop.refunds) == ["8"]


async def test_a_reason_keeps_the_focus_while_other_approvals_go(shop, page):
    first, _ = await approvals(shop, 7, 8)
    await page.goto("approvals")
    await page.get_by_label("Reason").last.fill("too")
    await shop.agent.deny(first.id)
    await expect(page.get_by_label("Reason")).to_have_count(1)
    await page.keyboard.type(" much")
    await expect(page.get_by_label("Reason")).to_have_value("too much")


async def test_retry_takes_neither_the_place_nor_the_key_meant_for_cancel(app, shop, page):
    await app.queues.pause("mail")
    ref = await shop.send.enqueue()
    await page.goto(f"jobs/{ref.id}")
    cancel = button(page, "Cancel job")
    place = await cancel.bounding_box()
    await cancel.focus()
    await app.jobs.cancel(ref.id)
    await expect(button(page, "Retry")).to_be_enabled()
    assert await cancel.bounding_box() == place
    await page.keyboard.press("Enter")
    await expect(page.locator("#toast")).to_contain_text("that key did nothing")
    assert (await app.jobs.get(ref.id)).state == "cancelled"


async def test_a_workflows_dialogs_say_what_each_button_does(app, shop, page, sql):
    flow = Workflow("mailing")
    flow.add("a", shop.step.new().options(delay=3600))
    flow.add("b", shop.step.new(), after="a")
    ref = await app.workflows.enqueue(flow)
    await page.goto(f"workflows/{ref.id}")
    await button(page, "Cancel workflow").click()
    dialog = page.get_by_role("dialog")
    await expect(dialog.get_by_role("button")).to_have_text(["Go back", "Cancel workflow"])
    await expect(dialog).to_contain_text("1 waiting")
    await confirm(page, "Cancel workflow")
    await expect(page.locator(".heading .state")).to_have_text("cancelled")

    await app.jobs.delete(ref.job_ids[0])
    await page.reload()
    await button(page, "Retry failed jobs").click()
    await confirm(page, "Retry 1 job")
    await expect(page.locator("#toast")).to_contain_text("needs a job that was deleted")
    assert sql.states() == {"cancelled": 1}


async def test_the_scale_sheet_shows_what_is_stored_and_saves_all_of_it(app, page):
    async def stored():
        [mail] = [queue for queue in await app.queues.list() if queue.name == "mail"]
        return mail.limit, mail.limits.rate

    await page.goto("")
    row = page.locator("#queue-mail")
    each, rate = row.get_by_label("At once, on each node"), row.get_by_label("Rate, in all")
    await button(row, "Scale").click()
    await each.fill("3")
    await rate.fill("10/m")
    await button(row, "Save").click()
    await expect(row).to_contain_text("scaled to 3")
    assert await stored() == (3, Rate(10, per=60))

    await button(row, "Scale").click()
    await each.fill("4")
    await page.keyboard.press("Escape")
    await button(row, "Scale").click()
    await expect(each).to_have_value("3")
    await app.queues.scale("mail", 9)
    await rate.fill("20/m")
    await button(row, "Save").click()
    await expect(page.locator("#toast")).to_contain_text("mail now has another limit")
    await expect(row).to_contain_text("scaled to 9")
    assert await stored() == (9, Rate(10, per=60))


async def test_a_conversation_is_not_deleted_over_a_message_that_came_since(shop, page, sql):
    run = await shop.agent.start("hello")
    await page.goto(f"conversations/{run.conversation_id}")
    await button(page, "Delete").click()
    await shop.agent.send(run.conversation_id, "slowly")
    await confirm(page, "Delete conversation")
    await expect(page.locator("#toast")).to_contain_text("has had a new message")

    await expect(page.locator("#draft")).to_have_text("First half,")
    await page.get_by_label("If a run is going on").select_option("interrupt")
    await page.get_by_label("Message").fill("slowly again")
    await page.keyboard.press("Enter")
    await expect(page.locator("#draft")).to_have_text("First half again,")
    await button(page, "Stop").click()
    states = "select state from runs order by number"
    await until(lambda: sql.column(states) == ["completed", "cancelled", "cancelled"])
