"""The real clients, `ai` 6 and 7, against the chat app."""

import asyncio
import base64
import re
from pathlib import Path

import pytest

from stepwell import Next
from stepwell.agents import Agent, Caps, Context, Conversations, Fail, Reply, ToolCall
from stepwell.testing import ScriptedModel
from tests.agents.scripts import open_approvals
from tests.chat.backwards import backwards
from tests.chat.desk import PNG, SECRET, WAITS, Plan
from tests.chat.requests import asking, deciding, post, streaming
from tests.support.waiting import until

pytestmark = pytest.mark.slow

MANUAL = (Path(__file__).parents[2] / "docs/chat.md").read_text()
SAMPLE = re.findall(r"```js\n(.*?)```", MANUAL, re.DOTALL)[0]


class Page:
    """The manual's page, or with `sample=None` one that ignores the transient parts."""

    def __init__(self, js, version, web, sample=SAMPLE):
        self.js, self.version, self.sample = js, version, sample
        # With no slash at its end, as most pages will write it.
        self.url = str(web.base_url).rstrip("/")

    async def open(self, chat_id, **options):
        await self.js.open(self.version, self.url, chat_id, {"sample": self.sample, **options})

    async def new(self, chat_id):
        await self.open(chat_id, resumes=False)

    async def load(self, chat_id):
        """Reloads a chat that is at rest."""
        await self.new(chat_id)
        return await self.js.resume()

    async def shows(self, *expected, status="ready"):
        """Waits until the last message has these texts and tool states."""
        seen = {}

        async def is_shown():
            seen.update(await self.js.state())
            return seen["status"] == status and outline(seen["messages"][-1:]) == [list(expected)]

        try:
            await until(is_shown)
        finally:
            print(seen["status"], seen["error"], outline(seen["messages"]))
        return seen

    async def equals_history(self):
        state, history = await self.js.state(), await self.js.history()
        if self.sample is None:  # Only `data-history` can stamp a user's message.
            assert history[0].pop("metadata").keys() == {"stamp"}
        assert state["messages"] == history == await self.js.validate(history)
        assert set(state["called"]) <= {"refund", "pay"}

    async def decide(self, approved):
        parts = [part for each in (await self.js.state())["messages"] for part in each["parts"]]
        (asked,) = (part for part in parts if part.get("state") == "approval-requested")
        await self.js.decide(asked["approval"]["id"], approved)


def outline(messages):
    def shown(part):
        return f"{part['type']} {part['state']}" if "toolCallId" in part else part.get("text")

    return [[shown(part) for part in each["parts"] if shown(part)] for each in messages]


@pytest.fixture
async def js(javascript):
    return await javascript(Path(__file__).with_name("ai_sdk.mjs"))


@pytest.fixture(params=[6, 7])
def page(request, js, web):
    return Page(js, request.param, web)


async def test_a_chat_with_tools_files_and_approvals(page, js, web, desk, node, sql):
    await page.new("tools")
    await js.send({"text": "call lookup private broken chart"})
    done = [f"tool-{name} output-available" for name in ("lookup", "private", "chart")]
    state = await page.shows("Let me see.", *done[:2], "tool-broken output-error", done[2], "Done.")
    parts = {part["type"]: part for part in state["messages"][-1]["parts"]}
    assert parts["tool-lookup"]["output"] == {"order": "A1", "plan": "free"}
    assert parts["data-event"]["data"] == {"progress": 0.5}
    assert (await web.get(web.base_url.join(parts["file"]["url"]))).content == PNG
    assert parts["file"]["providerMetadata"] == {"stepwell": {"filename": "chart.png"}}

    await js.send({"text": "call refund lookup refund"})
    await page.shows("Let me see.", "tool-refund approval-requested")
    await page.equals_history()
    await page.decide(True)
    first = ["Let me see.", "tool-refund output-available", done[0]]
    await page.shows(*first, "tool-refund approval-requested")
    await page.load("tools")
    await page.equals_history()
    await page.decide(False)
    await page.shows(*first, "tool-refund output-denied", "Done.")
    await page.equals_history()
    assert desk.ran == ["refund A1"]

    url = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    file = {"type": "file", "mediaType": "image/png", "filename": "cat.png", "url": url}
    await js.send({"text": "look", "files": [file]})
    await page.shows("Heard: look cat.png")
    stored = (await page.load("tools"))["messages"][-2]["parts"][0]
    assert stored == {**file, "url": stored["url"]}
    assert (await web.get(web.base_url.join(stored["url"]))).content == PNG

    await js.send({"text": "fail"})
    assert (await page.shows(status="error"))["error"].startswith("Something went wrong")
    await page.equals_history()
    assert "error" not in (await page.load("tools"))["statuses"]
    await page.equals_history()
    desk.is_broken = False
    await js.regenerate()
    await page.shows("Heard: fail")
    await page.equals_history()

    await js.begin("slowly")
    await page.shows("First half, ", status="streaming")
    await js.stop()
    assert (await page.shows("First half, "))["messages"][-1]["metadata"]["state"] == "cancelled"
    await page.equals_history()

    await js.send({"text": "call refund"})
    state = await js.send({"text": "never mind"})
    assert outline(state["messages"])[-3] == ["Let me see.", "tool-refund output-denied"]
    assert state["messages"][-3]["metadata"].keys() == {"stamp"}
    await page.equals_history()

    await js.send({"text": "call refund"})
    await js.stop()
    await page.decide(True)
    state = await page.shows("Let me see.", "tool-refund output-denied")
    assert state["messages"][-1]["parts"][-1]["approval"]["reason"] == "stopped"
    assert desk.ran == ["refund A1"]

    await page.new("reload")
    await js.begin("slowly")
    await page.shows("First half, ", status="streaming")
    await js.begin("and then?")
    await until(lambda: sql.column("select id from runs where state = 'queued'"))
    await page.open("reload")
    await page.shows("First half, ", status="streaming")
    desk.go_on.set()
    assert len((await page.shows("Heard: and then?"))["messages"]) == 4
    await page.equals_history()


async def test_a_page_catches_up_with_whatever_it_has_missed(page, js, web, desk, node, sql):
    plain = Page(js, page.version, web, sample=None)

    async def lose_the_end(page, chat_id, *queued):
        desk.go_on.clear()
        await page.new(chat_id)
        await js.begin("slowly")
        await page.shows("First half, ", status="streaming")
        await js.lose()
        await page.shows("First half, ", status="error")
        for text in queued:
            async with streaming(web, asking(text, text), chat=chat_id):
                pass

    async def let_the_runs_end():
        desk.go_on.set()
        await until(lambda: not sql.column("select id from runs where finished_at is null"))

    await lose_the_end(plain, "cut")
    await let_the_runs_end()
    for _ in range(2):
        assert outline((await js.resume())["messages"])[1:] == [["First half, second half."]]
        await plain.equals_history()

    await lose_the_end(plain, "answers", "two")
    await plain.open("answers")
    await plain.shows("First half, ", status="streaming")
    desk.go_on.set()
    state = await plain.shows("Heard: two")
    assert outline(state["messages"])[1:] == [["First half, second half."], ["Heard: two"]]

    await lose_the_end(page, "all", "two", "three")
    await let_the_runs_end()
    assert len((await js.resume())["messages"]) == 6
    await page.equals_history()

    # A reply that is retried. `ai` 7 needs no code for it.
    for each in (page, plain) if page.version == 7 else (page,):
        desk.go_on.clear()
        desk.has_stumbled = False
        await each.new(f"retried-{each is plain}")
        await js.begin("flaky")
        await each.shows("Wrong start", status="streaming")
        desk.go_on.set()
        assert "error" not in (await each.shows("Right."))["statuses"]
        await each.equals_history()


async def test_a_call_that_an_operator_does_not_approve_is_denied(page, js, desk, node):
    await page.new("wire")
    await js.begin("call wire")
    await page.shows("Let me see.", "tool-wire input-available", status="streaming")
    (approval,) = await open_approvals(desk.agent, 1)
    await desk.agent.deny(approval.id, reason=SECRET)
    await page.shows("Let me see.", "tool-wire output-denied", "Done.")
    await page.equals_history()

    await js.begin("call wire")
    await open_approvals(desk.agent, 1)
    await page.shows("Let me see.", "tool-wire input-available", status="streaming")
    await js.send({"text": "any news?"})
    history = await js.history()
    calls = [part for each in history for part in each["parts"] if "toolCallId" in part]
    assert [(it["state"], it["approval"].get("reason"), it["input"]) for it in calls] == [
        ("output-denied", None, {}),
        ("output-denied", "superseded", {}),
    ]
    assert SECRET not in repr(history)
    await page.shows("Heard: any news?")
    await page.equals_history()


async def test_a_wait_for_the_cap_shows_until_it_is_over(page, js, app, desk, node):
    async def waits():
        last = (await js.state())["messages"][-1:]
        return [it.get("metadata") for it in last] == [{"state": "waiting", "notice": WAITS}]

    await Caps(app).set("acme", tokens=1, per="day", when_spent="wait")
    await page.new("capped")
    await js.begin("slowly")
    await until(waits)
    await page.open("capped")
    await until(waits)
    await Caps(app).remove("acme")
    state = await page.shows("First half, ", status="streaming")
    assert not any(state["messages"][-1]["metadata"].values())
    desk.go_on.set()
    await page.shows("First half, second half.")
    await page.equals_history()

    # The wait ends while the page has no connection.
    desk.go_on.clear()
    await Caps(app).set("acme", tokens=1, per="day", when_spent="wait")
    await js.begin("slowly")
    await until(waits)
    await js.lose()
    await page.shows(status="error")
    await Caps(app).remove("acme")
    await until(lambda: len(desk.prompts) == 2)
    resumed = asyncio.create_task(js.resume())
    await page.shows("First half, ", status="streaming")
    assert not await waits()
    desk.go_on.set()
    await resumed


async def test_a_page_that_sends_is_corrected_only_if_it_is_behind(page, js, web, desk, node, sql):
    async def is_corrected():
        state = await js.send({"text": "next"})
        await page.equals_history()
        return state["histories"] > 0

    await page.new("c")
    await js.send({"text": "call refund"})
    await post(web, deciding((await js.history())[-1]))
    assert await is_corrected()
    assert not await is_corrected()

    await js.send({"text": "fail"})
    desk.is_broken = False
    await post(web, (await js.history())[-2], trigger="regenerate-message")
    assert await is_corrected()

    await js.begin("slowly")
    await page.shows("First half, ", status="streaming")
    await js.lose()
    desk.go_on.set()
    await until(lambda: not sql.column("select id from runs where finished_at is null"))
    assert await is_corrected()

    await post(web, asking("elsewhere"))
    assert await is_corrected()
    await page.load("c")
    assert not await is_corrected()


async def test_an_erased_chat_leaves_the_page_and_is_not_stored_again(page, js, app, desk, node):
    async def erase_after(*texts):
        for text in texts:
            await js.send({"text": text})
        await Conversations(app).delete_many(owner="ann")

    await page.new("c")
    await erase_after("one")
    assert (await js.resume())["messages"] == []
    await erase_after("call refund")
    assert outline((await js.send({"text": "new"}))["messages"]) == [["new"], ["Heard: new"]]

    for texts in (["fail"], ["one", "fail"]):
        await erase_after(*texts)
        state = await js.regenerate()
        assert (state["messages"], await js.history()) == ([], [])
        assert "deleted" in state["error"]

    await js.begin("slowly")
    await page.shows("First half, ", status="streaming")
    await erase_after()
    await until(js.hasFailed)
    assert (await js.state())["messages"] == []

    # A message that never arrived is not an erased one.
    for count in (0, 2):
        await js.sendOffline("lost")
        await js.resume()
        assert outline((await js.regenerate())["messages"])[count:] == [["lost"], ["Heard: lost"]]


async def test_what_is_stopped(page, js, web, desk, node, sql):
    async def has_messages(count):
        return len((await js.state())["messages"]) == count

    for tool, state in (("refund", "approval-requested"), ("wire", "input-available")):
        await page.new(tool)
        await js.begin(f"call {tool}")
        await open_approvals(desk.agent, 1)
        status = "ready" if tool == "refund" else "streaming"
        await page.shows("Let me see.", f"tool-{tool} {state}", status=status)
        await js.stopChat()
        stopped = await page.shows("Let me see.", f"tool-{tool} output-denied")
        assert stopped["messages"][-1]["parts"][-1]["approval"]["reason"] == "stopped"

    # The page does not hear that its queued message was dropped.
    await page.new("unheard")
    await js.begin("slowly")
    await page.shows("First half, ", status="streaming")
    await js.begin("two")
    await until(lambda: has_messages(4))
    await js.lose()
    await js.stop()
    assert "cannot be tried again" in (await js.regenerate())["error"]
    await js.resume()
    await page.equals_history()

    await page.new("c")
    await js.begin("slowly")
    await page.shows("First half, ", status="streaming")
    await js.begin("two")
    await until(lambda: sql.column("select id from runs where state = 'queued'"))
    await js.stop()
    stopped = [["slowly"], ["First half, "]]
    assert outline((await page.shows("First half, "))["messages"]) == stopped
    assert outline((await page.load("c"))["messages"]) == stopped
    desk.go_on.set()
    await js.regenerate()
    await page.shows("First half, second half.")
    await page.equals_history()


async def test_no_request_of_a_page_overtakes_another(page, js, node):
    async def race(first, way, second):
        await js.hold(way)
        await first()
        await until(js.isHeld)
        before = (await js.state())["requests"]
        await second()
        assert (await js.state())["requests"] == before
        await js.release()

    # The empty history is late, and must not replace the first exchange.
    await page.new("c")
    await race(js.beginResume, "back", lambda: js.begin("one"))
    await page.shows("Heard: one")
    await page.equals_history()

    await race(lambda: js.begin("slowly"), "there", js.beginStop)
    await js.stopped()
    assert (await js.state())["messages"][-1]["metadata"]["state"] == "cancelled"
    await page.equals_history()

    # A stop closes the open stream, and must not take the next message with it.
    await race(js.beginStop, "back", lambda: js.begin("two"))
    await js.stopped()
    await page.shows("Heard: two")
    await page.equals_history()


async def test_a_guards_failure_and_a_kept_question(page, js, app, serve):
    def script(messages):
        return Reply(tool_calls=[ToolCall("pay")]) if messages[-1].text == "pay" else "Fine."

    agent, verdicts = Agent(app, "till", model=ScriptedModel(script), context=Plan), []

    @agent.step(on="message")
    async def guard(ctx: Context[Plan]) -> Next | Fail:
        return verdicts.pop() if verdicts else Next(agent.turn.new())

    @agent.tool(approval=True, approver="user", approval_on_message="keep")
    async def pay() -> str:
        return "paid"

    page = Page(js, page.version, await serve(agent))
    async with app.running():
        await page.new("till")
        for count in (0, 2):
            verdicts.append(Fail("Not now."))
            await js.send({"text": "hello"})
            (failed,) = (await page.load("till"))["messages"][count:]
            assert failed["metadata"]["notice"].startswith("Something went wrong")
            assert outline((await js.regenerate())["messages"][count:]) == [["hello"], ["Fine."]]

        for reloads in (False, True):
            await js.send({"text": "pay"})
            assert "waits for your approval" in (await js.send({"text": "and?"}))["error"]
            if reloads:
                await page.load("till")
            await page.decide(True)
            state = await page.shows("Fine.")
            paid = ["tool-pay output-available", "Fine."]
            assert outline(state["messages"])[-3:] == [paid, ["and?"], ["Fine."]]
            await page.equals_history()


async def test_ai_6_needs_no_code_without_reset_step(js, serve, desk, node):
    page = Page(js, 6, await serve(reset_step=False), sample=None)
    await page.new("retried")
    await js.begin("flaky")
    await until(lambda: desk.prompts)
    assert "Wrong start" not in str(await js.state())
    desk.go_on.set()
    assert "error" not in (await page.shows("Right."))["statuses"]
    await page.equals_history()


async def test_a_sub_agents_question_reaches_the_user(page, js, app, serve, desk):
    def script(messages):
        if messages[-1].role == "tool":
            return "Handled."
        return Reply(tool_calls=[ToolCall("desk", {"request": "call refund"})])

    front = Agent(app, "front", model=ScriptedModel(script), context=Plan)
    front.delegate_to(desk.agent, name="desk")
    page = Page(js, page.version, await serve(front))
    async with app.running():
        await page.new("nested")
        await js.send({"text": "help"})
        await page.shows("tool-desk input-available", "tool-refund approval-requested")
        await page.decide(True)
        await page.shows("tool-desk output-available", "tool-refund output-available", "Handled.")
        await page.equals_history()
    assert desk.ran == ["refund A1"]


async def test_a_later_call_asks_before_an_earlier_one_has_run(page, js, app, serve):
    page = Page(js, page.version, await serve(backwards(app)))
    async with app.running():
        await page.new("backwards")
        await js.send({"text": "pay lookup refund"})
        await page.shows("tool-refund approval-requested")
        await page.equals_history()
        await page.decide(True)
        await page.shows("tool-refund approval-responded", "tool-pay approval-requested")
        await page.equals_history()
        await page.decide(False)
        ended = ["tool-refund output-available", "tool-pay output-denied"]
        await page.shows(*ended, "tool-lookup output-available", "Done.")
        await page.equals_history()


async def test_both_clients_outlive_a_worker_that_is_killed(javascript, app, web, desk, nodes):
    worker = nodes.start("tests.chat.desk:app", env={"FIRST_HALF": "Doomed words"})
    script = Path(__file__).with_name("ai_sdk.mjs")
    pages = [Page(await javascript(script), version, web) for version in (6, 7)]
    for number, page in enumerate(pages):
        await page.new(f"killed-{number}")
        await page.js.begin("slowly")
        await page.shows("Doomed words", status="streaming")
    worker.kill()
    for number, page in enumerate(pages):
        await page.open(f"killed-{number}")
        await page.shows("Doomed words", status="streaming")
    desk.go_on.set()
    async with app.running():
        for page in pages:
            assert "error" not in (await page.shows("First half, second half."))["statuses"]
            await page.equals_history()
