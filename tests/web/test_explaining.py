"""What a conversation's page and the API say of a run: its waits, its cost, and its texts."""

import asyncio
import html
import re
from decimal import Decimal

import pytest

from stepwell import Job, Next, Snooze
from stepwell.agents import (
    Agent,
    Attachment,
    Context,
    Conversations,
    Finish,
    Message,
    ModelError,
    Price,
    Reply,
    Usage,
)
from stepwell.agents.steps import workers
from stepwell.testing import ScriptedModel
from tests.agents.scripts import calling, echo
from tests.support.waiting import until

PRICES = {"scripted": Price(input=3.333, output=7.777)}


async def waits_for(web, run, *kinds):
    async def as_expected():
        waits = (await web.get(f"/api/runs/{run.id}/waits")).json()["waits"]
        return [wait["kind"] for wait in waits] == list(kinds) and waits

    return await until(as_expected)


async def page_of(web, run, **query):
    answer = await web.get(f"/conversations/{run.conversation_id}", params=query)
    assert answer.status_code == 200
    return html.unescape(answer.text)


def costs_on(page):
    """The last run's total, and its rows, as they are displayed."""
    card = re.search(r'class="card run">.*?</section>', page, re.DOTALL)[0]
    total, *rows = map(Decimal, re.findall(r"\$(\d+\.\d+)", card))
    return total, rows


async def test_a_run_says_why_no_node_takes_its_job(app, make_app, sql, web):
    async def script(messages):
        await asyncio.Event().wait()

    agent, other = Agent(app, "shop", model=ScriptedModel(script)), make_app()
    Agent(other, "other", model=ScriptedModel(echo))
    first = await agent.start("hi")
    [wait] = await waits_for(web, first, "no_node")
    assert wait["job_ids"] == [job.id for job in await app.jobs.list()]
    later = await agent.send(first.conversation_id, "more")
    assert (await waits_for(web, later, "earlier_run"))[0]["run_id"] == first.id
    async with other.running():
        await waits_for(web, first, "no_worker")

    await app.queues.pause("agents")
    await app.queues.scale("agents", 1)
    async with app.running():
        await waits_for(web, first, "paused")
        await app.queues.resume("agents")
        await waits_for(web, first, "executing")
        await waits_for(web, second := await agent.start("hi"), "slot")
        await second.cancel()
        await Conversations(app).cancel(first.conversation_id)
    assert (await web.get(f"/api/runs/{first.id}/waits")).json() == {"waits": []}

    stranded = await agent.start("hi")
    sql("delete from live_jobs")
    await waits_for(web, stranded, "stranded")
    assert (await web.get("/api/runs/no.such/waits")).status_code == 404


async def test_a_run_names_each_wait_of_its_calls_and_of_its_children(app, web):
    def refuse(messages):
        status = int(messages[-1].text)
        raise ModelError("it is down", retryable=True, status=status, retry_after=200)

    calls = [("pay", {}), ("nap", {}), ("listen", {}), ("ponder", {})]
    calls += [("helper", {"request": status}) for status in ("429", "503")]
    agent = Agent(app, "shop", model=ScriptedModel(calling(*calls)))
    agent.delegate_to(Agent(app, "helper", model=ScriptedModel(refuse)))
    agent.tool(name="pay", approval=True)(lambda: "paid")
    agent.tool(name="nap")(lambda: Snooze(3600))

    @agent.tool
    async def listen(ctx: Context):
        return await ctx.job.signal("bell", timeout=3600)

    @agent.tool
    async def ponder(ctx: Context):
        await ctx.complete([Message.user("503")], model=ScriptedModel(refuse))

    async with app.running():
        run = await agent.start("go")
        kinds = "retry", "retry", "approval", "rate", "signal", "sleep", "child"
        of_tool, of_child, approval, _, signal, _, children = await waits_for(web, run, *kinds)
        page = await page_of(web, run)
    # A tool has 3 attempts, but as many as a turn if it is its model that fails.
    assert [of_tool[key] for key in ("attempt", "max_attempts", "turn")] == [2, 8, None]
    assert (of_child["turn"], of_child["error"]["message"]) == (1, "it is down")
    assert of_child["run_id"] in (await run.info()).children
    assert (approval["text"], approval["until"]) == ("a call of pay waits for approval", None)
    assert ('"bell"' in signal["text"], len(children["job_ids"])) == (True, 2)
    for wait in (of_tool, of_child, approval, signal, children):
        assert all(f'href="/jobs/{job_id}"' in page for job_id in wait["job_ids"])
    assert f"/conversations/{of_child['run_id'].rpartition('.')[0]}/turns/1" in page


async def test_failed_calls_are_rows_that_add_up_as_displayed(app, web, monkeypatch):
    def script(messages):
        asked.append(messages)
        if len(asked) < 3:
            raise ModelError("it broke", retryable=True, status=500)
        if len(asked) > 3:
            raise ModelError("no such model", status=404)
        return Reply("ok", usage=Usage(71, 50))

    monkeypatch.setattr(workers, "backoff", lambda *_: 0)
    asked = []
    agent = Agent(app, "shop", model=ScriptedModel(script, max_tokens=50), prices=PRICES)
    async with app.running():
        await (run := await agent.start("hi")).result(timeout=30)
        page = await page_of(web, run)
        failed = await agent.send(run.conversation_id, "again")
        await until(lambda: _has_ended(failed))
    total, rows = costs_on(page)
    assert (sum(rows), len(rows), page.count('title="An estimate"')) == (total, 3, 3)
    assert total > 3 * rows[-1]  # The reply alone is far from the whole.
    assert re.findall(r"/turns/(\d+)", await page_of(web, run)) == ["1", "3", "1", "1", "1"]


async def _has_ended(run):
    return (await run.info()).finished_at


async def test_every_text_that_is_cut_leads_to_all_of_it(app, web):
    def long(name):
        return f"{'<x> ' * 2500}end of the {name}"

    script = calling(("give", {"text": long("arguments")}), ("fail", {}))
    agent = Agent(app, "shop", model=ScriptedModel(script), context=dict[str, str])
    agent.tool(name="give")(lambda text: long("result"))

    @agent.tool(max_attempts=1)
    def fail():
        raise ValueError(long("error"))

    @agent.step(on="answer")
    async def check(ctx: Context):
        return Finish({"text": long("output")})

    async with app.running():
        run = await agent.start(long("message"), context={"text": long("context")})
        await run.result(timeout=30)
    await agent.send(run.conversation_id, "held")
    await agent.send(run.conversation_id, long("queued message"))

    page = await page_of(web, run)
    assert "end of the" not in page
    urls = re.findall(r'class="read-all" href="(.*?)"', page)
    texts = "".join([(await web.get(url)).text for url in urls])
    names = "message", "arguments", "result", "error", "output", "context", "queued message"
    assert [name for name in names if html.escape(long(name)) not in texts] == []
    assert (await web.get(f"/conversations/{run.conversation_id}/texts/none")).status_code == 404


async def test_a_message_that_was_dropped_is_kept_out_of_the_transcript(app, shop, web):
    run = await shop.agent.start("one")
    file = Attachment.from_bytes(b"a,b", "text/csv", name="orders.csv")
    await shop.agent.send(run.conversation_id, Message.user("two", [file]))
    await Conversations(app).cancel(run.conversation_id)
    async with app.running():
        await (await shop.agent.send(run.conversation_id, "three")).result(timeout=30)

    shown = (await web.get(f"/api/conversations/{run.conversation_id}")).json()
    assert [each["message"]["text"] for each in shown["entries"]] == [
        "one",
        "three",
        "Heard: three",
    ]
    exported = await Conversations(app).export(run.conversation_id)
    for runs in (shown["runs"], exported["runs"]):
        kept = [
            each["queued_message"] and Message.from_json(each["queued_message"]) for each in runs
        ]
        assert kept == [None, Message.user("two", [file]), None]
    assert "orders.csv" in await page_of(web, run)


@pytest.mark.slow
async def test_a_reply_with_many_sub_agents_shows_the_failed_one_and_folds_the_rest(app, web):
    def work(messages):
        if messages[-1].text == "task 27":
            raise ModelError("no", status=400)
        return Reply("done", usage=Usage(13, 7))

    calls = [("helper", {"request": f"task {n}"}) for n in range(30)]
    agent = Agent(app, "shop", model=ScriptedModel(calling(*calls)), prices=PRICES)
    agent.delegate_to(Agent(app, "helper", model=ScriptedModel(work), prices=PRICES))

    @app.worker
    async def plain(job: Job): ...

    @agent.step(on="message")
    async def first(ctx: Context):
        return Next(plain.new(), plain.new(), then=agent.turn.new())

    async with app.running():
        await (run := await agent.start("go")).result(timeout=60)
    for query, count in (({}, 8), ({"unfold": run.id}, 30)):
        page = await page_of(web, run, **query)
        assert len(re.findall(r">helper</a>", page)) == 2 * count  # Beside the call, and as a step.
        assert re.search(r'request">(.*?)<', page)[1] == "task 27"
        total, rows = costs_on(page)
        assert sum(rows) == total
    url = re.search(r'href="([^"]*)">2 . [\w.<>]*plain', page)[1]
    assert len((await web.get(f"/api{url}")).json()["jobs"]) == 2
