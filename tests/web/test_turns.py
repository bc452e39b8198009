"""The page and the API call that show what a model was sent."""

import html
import re

import pytest

from stepwell.agents import (
    Agent,
    Attachment,
    Message,
    ModelError,
    Reply,
    RunFailed,
    ToolCall,
    Usage,
)
from stepwell.agents.models import Native
from stepwell.testing import ScriptedModel
from tests.web.shop import MARKUP


def words(answer):
    """The text of a page's main part."""
    assert answer.status_code == 200, answer.text
    main = answer.text.partition("<main")[2].partition("</main>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())


def href(answer, label):
    [url, *_] = re.findall(rf'href="([^"]*)"[^>]*>[^<]*{label}', answer.text)
    return html.unescape(url)


def script(messages):
    if messages[-1].text == "fail":
        raise ModelError("refused", retryable=False)
    if messages[-1].role == "tool":
        return Reply("Shipped.", usage=Usage(1200, 34))
    calls = [ToolCall("look_up", {"order": n}) for n in range(int(messages[-1].text))]
    return Reply("", calls, native=Native("acme", "thinker", {"thought": "hidden"}))


def clerk(app):
    agent = Agent(app, "clerk", model=ScriptedModel(script), instructions=MARKUP + "x" * 5000 + "!")

    @agent.tool
    async def look_up(order: int) -> str:
        """Finds an order."""
        return f"order {order} is here"

    return agent


async def test_a_turn_shows_its_whole_input_with_or_without_a_reply(app, web, sql):
    agent, photo = clerk(app), Attachment.from_bytes(b"x" * 2500, "image/png", name="box.png")
    async with app.running():
        first = await agent.start(Message.user("1", [photo]), conversation_id="a/b")
        await first.result(timeout=30)
        failed = await agent.send("a/b", "fail")
        with pytest.raises(RunFailed):
            await failed.result(timeout=30)

    page = await web.get("/conversations/a%2Fb/turns/3")
    shown = words(page)
    in_order = (
        r"1,200 in, 34 out Cost unknown .*Finds an order.*\"integer\".*1 User 1 Attachment: box.png"
        r" · image/png · 2.5 kB 2 Assistant .*acme's thinker.* Calls look_up .*"
        r"3 Result of look_up .*order 0 is here Reply Shipped.$"
    )
    assert re.search(in_order, shown)
    assert ("inferred" in shown, "<img src=x" in page.text, MARKUP in shown) == (False, False, True)
    assert words(await web.get(href(page, "Read all"))).endswith("x" * 5000 + "!")
    assert href(page, "Previous turn").endswith("/turns/1")

    given = (await web.get(href(page, "See it as JSON"))).json()
    assert [each["role"] for each in given["messages"]] == ["user", "assistant", "tool"]
    assert (given["with_native"], given["input_tokens"], given["exact"]) == ([1], 1200, True)
    assert (given["tools"][0]["name"], given["reply"]["text"]) == ("look_up", "Shipped.")
    assert "hidden" not in str(given) + shown

    last = await web.get(href(page, "Next turn"))
    assert re.search("5 User fail Reply There was no reply", words(last))
    assert "Next turn" not in last.text
    for absent in ("0", "99", "3/nothing", "5/reply", f"3?run={failed.id}"):
        assert (await web.get(f"/conversations/a%2Fb/turns/{absent}")).status_code == 404, absent

    sql("""update messages set body = '{"role":"assistant","text":"Old."}' where position = 3""")
    assert "This input was inferred" in words(await web.get("/conversations/a%2Fb/turns/3"))


async def test_many_messages_and_calls_come_a_page_at_a_time(app, web):
    agent = clerk(app)
    async with app.running():
        await (await agent.start("105", conversation_id="c")).result(timeout=60)

    page = await web.get("/conversations/c/turns/107")
    assert "Messages 8 to 107 of 107" in words(page)
    earlier = await web.get(href(page, "Earlier"))
    assert re.findall(r'id="sent-(\d+)"', earlier.text) == list("1234567")
    assert href(earlier, "Later").endswith("?last=107#messages")
    assert words(earlier).count("Calls look_up") == 20
    assert words(await web.get(href(earlier, "Read all 105 calls"))).count("look_up") == 105
