"""In a browser, a page claims only what it knows, and stores what was typed, once."""

import pytest
from playwright.async_api import expect
from starlette.responses import HTMLResponse, RedirectResponse

from stepwell import App
from stepwell.agents import Agent
from stepwell.testing import ScriptedModel
from stepwell.web import dashboard
from tests.support.waiting import until
from tests.web.browser import SECRET, button

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("failing_requests")]


async def lose_reply(route):
    await route.fetch()
    await route.abort()


async def test_a_page_is_not_live_while_the_server_hangs(page, sql):
    await page.goto("workflows")
    pulse = page.locator("#pulse")
    await expect(pulse).to_have_text("live")
    with sql.connect() as conn:
        conn.execute("lock table workflows")
        await expect(pulse).to_have_text("stale")
        await expect(page.get_by_role("alert")).to_contain_text("The server has not answered")
    await expect(pulse).to_have_text("live")
    await expect(page.get_by_role("alert")).to_be_hidden()


async def test_a_page_is_not_live_once_the_hosts_sign_in_has_expired(page, gate, sql):
    await page.goto("/hosted/")
    for answer in (HTMLResponse("<h1>Log in</h1>"), RedirectResponse("/login")):
        gate["answer"] = True
        await expect(page.locator("#pulse")).to_have_text("live")
        gate["answer"] = answer
        await expect(page.locator("#pulse")).to_have_text("signed out")
    await button(page.locator("#queue-mail"), "Pause").click()
    await expect(page.locator("#toast")).to_contain_text("you are no longer signed in")


async def test_a_link_signs_in_and_leaves_its_token_nowhere(page):
    requests = []
    page.on("request", lambda sent: requests.append(sent))
    await page.goto(f"/locked/jobs#token={SECRET}")
    await expect(page.get_by_role("heading", name="Jobs")).to_be_visible()
    await page.goto(f"/locked/#token={SECRET}")  # Signed in already.
    await page.get_by_role("link", name="Workflows").click()
    await expect(page.get_by_text("No workflows")).to_be_visible()
    assert [sent.url for sent in requests if SECRET in sent.url + str(sent.headers)] == []
    assert SECRET not in str(await page.evaluate("navigation.entries().map((each) => each.url)"))

    copied = await page.context.cookies()
    await button(page, "Sign out").click()
    await expect(page.get_by_label("Token")).to_be_visible()
    await page.context.add_cookies(copied)
    assert (await page.goto("/locked/jobs")).status == 401


@pytest.mark.superuser
async def test_storage_does_not_vouch_for_a_transaction_of_unknown_age(
    page, serve, sql, url, schema
):
    async with App(url.replace("user=postgres", "user=tenant"), schema=schema) as ordinary:
        web = await serve(dashboard(ordinary, auth="loopback"))
        with sql.connect() as conn:
            conn.execute("select pg_current_xact_id()")
            await page.goto(str(web.base_url.join("/storage")))
            check = page.locator(".check", has_text="pg_read_all_stats")
            await expect(check.locator(".state")).to_have_attribute("title", "Unknown")


@pytest.fixture
def accounts(app):
    return Agent(app, "accounts", model=ScriptedModel(lambda _: "Hello."), context=dict[str, int])


async def test_a_conversation_is_begun_once_with_its_context_as_typed(accounts, page, sql):
    await page.goto("conversations?agent=accounts")
    await button(page, "New conversation").click()
    await page.get_by_label("Message").fill("hi")
    await page.get_by_label("Context").fill('{"user": 9007199254740993}')
    await page.route("**/api/conversations", lose_reply, times=1)
    await page.keyboard.press("Enter")
    await expect(page.locator("#toast")).to_contain_text("No answer came")
    await page.keyboard.press("Enter")
    await page.keyboard.press("Enter")
    await expect(page.locator("#runs")).to_contain_text('{"user": 9007199254740993}')
    assert sql.column("select context from conversations") == [{"user": 9007199254740993}]
    assert sql.value("select count(*) from runs") == 1


async def test_a_message_whose_reply_is_lost_is_sent_once(shop, page, sql):
    run = await shop.agent.start("hello")
    await page.goto(f"conversations/{run.conversation_id}")
    await page.route("**/messages", lose_reply, times=1)
    message = page.get_by_label("Message")
    await message.fill("yes")
    await page.keyboard.press("Enter")
    await expect(page.locator("#toast")).to_contain_text("No answer came")
    await page.keyboard.press("Enter")
    await expect(message).to_have_value("")
    assert sql.value("select count(*) from runs") == 2

    await message.fill("yes")  # The same words, meant again.
    await page.keyboard.press("Enter")
    await until(lambda: sql.value("select count(*) from runs") == 3)
