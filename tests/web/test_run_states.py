"""The list, a conversation's page and a job's page agree on how a run stands, and what mends it."""

import re

from stepwell.agents import (
    Agent,
    Context,
    Conversations,
    Finish,
    ModelError,
    Reply,
    ToolCall,
    Usage,
)
from stepwell.agents.steps import workers
from stepwell.testing import ScriptedModel
from tests.agents.scripts import calling, echo
from tests.support.waiting import until
from tests.web.test_explaining import PRICES, page_of, waits_for
from tests.web.test_finding import read, rows, words


async def test_a_failed_runs_step_is_not_retried_and_the_run_is_resumed(app, web):
    def script(messages):
        if is_down:
            raise ModelError("no such model", status=404)
        return "mended"

    is_down = True
    agent = Agent(app, "shop", model=ScriptedModel(script))

    @agent.step(on="end", max_attempts=1)
    async def tell(ctx: Context, ended):
        raise ValueError("no mail")

    async def both_discarded():
        return len(jobs := await app.jobs.list(state="discarded")) == 2 and jobs

    async with app.running():
        run = await agent.start("hi")
        end, step = await until(both_discarded)
    assert "Open its run" in await read(web, f"/jobs/{step.id}")
    assert (await read(web, "/jobs")).count("data-left-behind") == 1
    assert (await web.post(f"/api/jobs/{step.id}/retry", json={})).status_code == 409
    shown = [{"id": step.id, "state": "discarded", "attempt": step.attempt}]
    assert (await web.post("/api/jobs/retry", json={"shown": shown})).json() == {"changed": 0}
    chosen = {"state": ["discarded"]}
    preview = (await web.post("/api/previews", json={"change": "retry", **chosen})).json()
    assert (preview["counts"], preview["left_out"]) == ({"discarded": 1}, 1)
    assert (await web.post("/api/jobs/retry", json=chosen)).json() == {"changed": 1}
    assert [(await app.jobs.get(j.id)).state for j in (end, step)] == ["available", "discarded"]

    is_down, url = False, f"/api/runs/{run.id}/resume"
    assert url in await page_of(web, run)
    resumed = (await web.post(url, json={"last_run": run.id})).json()["run_id"]
    assert (await web.post(url, json={"last_run": run.id})).status_code == 409
    async with app.running():
        assert (await Conversations(app).run(resumed).result(timeout=30)).output == "mended"
    assert "/resume" not in await page_of(web, run)


async def test_the_list_and_the_page_say_what_a_run_and_its_children_do(app, web, monkeypatch):
    def flaky(messages):
        if len(messages) > 1:
            raise ModelError("it is down", retryable=True, status=500)
        return Reply(tool_calls=[ToolCall("look", {})], usage=Usage(700, 7))

    monkeypatch.setattr(workers, "backoff", lambda *_: 600)
    calls = [(name, {"request": "go"}) for name in ("flaky", "payer")]
    lead = Agent(app, "lead", model=ScriptedModel(calling(*calls)), prices=PRICES)
    child = Agent(app, "flaky", model=ScriptedModel(flaky), prices=PRICES)
    payer = Agent(app, "payer", model=ScriptedModel(calling(("pay", {}))), prices=PRICES)
    child.tool(name="look")(lambda: "seen")
    payer.tool(name="pay", approval=True)(lambda: "paid")
    lead.delegate_to(child)
    lead.delegate_to(payer)
    async with app.running():
        run, asking = await lead.start("go"), await payer.start("go")
        retry, *_ = await waits_for(web, run, "retry", "approval", "child", "child")
        await waits_for(web, asking, "approval")
    idle = await payer.start("later")

    async def listed(**query):
        return rows(await read(web, "/conversations", **query), "conversation")

    found = await listed()
    assert list(found) == [each.conversation_id for each in (idle, asking, run)]
    waiting, needing, failing = found.values()
    assert (" waiting " in waiting, " needs approval " in needing) == (True, True)
    assert re.search("Failing: ModelError: it is down .* failing needs approval", failing)
    assert list(await listed(state="failing")) == [run.conversation_id]
    assert list(await listed(state="needs_approval")) == list(found)[1:]
    assert [len(await listed(**q)) for q in ({"sub_agents": "true"}, {"agent": "flaky"})] == [5, 1]

    page = words(await page_of(web, run))
    assert ("flaky failing" in page, "payer needs approval" in page) == (True, True)
    assert retry["text"].startswith("a model call of flaky has failed")
    [info] = await Conversations(app).list(id=run.id)
    assert info.tokens >= 707
    assert page.count(f"{info.tokens:,} tokens") == 2  # In all, and of its one run.
    assert words(await read(web, "/jobs")).count("awaits approval") == 2


async def test_rows_name_a_stopped_reply_and_a_steps_own(app, shop, web):
    guarded = Agent(app, "guarded", model=ScriptedModel(echo))

    @guarded.step(on="message")
    async def refuse(ctx: Context):
        return Finish("No.")

    async def has_stopped():
        return any(step.state == "failed" for step in (await stopped.info()).steps)

    async with app.running():
        await (refused := await guarded.start("hi")).result(timeout=30)
        stopped = await shop.agent.start("slowly")
        async for event in stopped.events():
            if event.type == "text":
                break
        await stopped.cancel()
        await until(has_stopped)
    for run, expected in ((refused, "reply by a step"), (stopped, "turn stopped scripted")):
        cells = re.findall(r'<td class="step">(.*?)</td>', await page_of(web, run), re.DOTALL)
        assert list(map(words, cells)) == [expected]
