"""Where a trial's jobs run, and how they end."""

import asyncio
from collections import Counter

import pytest

from stepwell import App, NotFound, Queue, Retention
from stepwell.agents import Agent, Budget, Conversations, Fallback, OpenAIChat, Reply, ToolCall
from stepwell.testing import ScriptedServer
from stepwell.testing.drain import drain
from tests.agents.trials import shop
from tests.agents.trials.shop import as_stored, define, store_turns
from tests.support.dump import tables_holding
from tests.support.waiting import until

DEPLOYED = (
    "select name, definition::text from published_workers",
    "select name, declared::text from queues",
    "select name from cron_entries",
    "select stored::text from retention stored",
)


def obeying(messages, request):
    return "No." if request.instructions == "Refuse." else as_stored(messages)


async def test_an_edited_copy_is_tried_here_and_leaves_the_deployed_app_alone(make_app, sql):
    deployed = make_app(queues={"agents": Queue(10, global_limit=50)})
    edited = make_app(
        queues={"agents": Queue(10, global_limit=7)}, retention=Retention(completed=1)
    )
    support = define(deployed, "support", obeying, instructions="Help.")
    candidate = define(edited, "support", obeying, instructions="Refuse.")
    edited.cron("* * * * *", edited.worker(name="tidy")(lambda job: None).new())
    await store_turns(support, "ab")

    waiting = await support.start("c")
    assert (await (await candidate.try_on()).report(timeout=30)).differences == {"now_answers": 2}
    assert (await waiting.info()).turns == 0

    async with deployed.running():
        await waiting.result(timeout=30)
        before = [sorted(sql(query)) for query in DEPLOYED]
        report = await (await candidate.try_on()).report(timeout=30)
        assert report.differences == {"now_answers": 3}
        assert [sorted(sql(query)) for query in DEPLOYED] == before

        trial = await support.try_on()
        await until(lambda: trial.progress_sync().same == 6)


async def test_no_other_node_answers_for_a_function_since_it_may_read_anything(make_app):
    def copy(folder):
        return define(make_app(), "support", obeying, instructions=lambda _: folder["prompt"]())

    support, candidate = copy({"prompt": lambda: "Help."}), copy({"prompt": lambda: "Refuse."})
    await store_turns(support, "a")
    async with support.app.running():
        report = await (await candidate.try_on()).report(timeout=30)
        assert report.differences == {"now_answers": 1}
        trial = await support.try_on()
        await until(lambda: trial.progress_sync().same == 2)


@pytest.mark.parametrize(
    "setting",
    [
        {"name": "other"},
        {"base_url": "http://127.0.0.1:9/v2"},
        {"effort": "high"},
        {"extra": {"verbosity": "low"}},
        {"headers": {"route": "b"}},
    ],
)
def test_a_version_changes_with_each_setting_of_a_model_and_with_a_later_tool(setting):
    def agent(**setting):
        usual = {"name": "new", "base_url": "http://127.0.0.1:9/v1", "api_key": "k"}
        return Agent(App(), "support", model=Fallback(OpenAIChat(**{**usual, **setting})))

    def worker(agent):
        return agent._register_trial_worker().name

    first = agent()
    assert worker(first) == worker(agent()) != worker(agent(**setting))
    first.tool(name="later")(lambda: None)
    assert worker(first) != worker(agent())


async def test_copies_go_with_their_conversation_even_while_they_are_made(app, sql):
    go_on, at_once = asyncio.Event(), []

    async def script(messages):
        at_once.append(messages[0].text)
        if messages[0].text == "slow":
            await go_on.wait()
        return f"Copy of {messages[0].text}."

    candidate, conversations = define(app, "candidate", script), Conversations(app)
    await store_turns(define(app, "support", as_stored), ["slow", "quick", "kept"])
    trial = await candidate.try_on("support", compare=lambda before, after: False)
    reporting = asyncio.create_task(trial.report(timeout=30))
    await until(lambda: trial.progress_sync().turns == 4 and len(at_once) == 6)
    assert "trial_turns" in tables_holding(sql, "Copy of quick")

    await conversations.delete("quick")
    await conversations.delete("slow")
    go_on.set()
    report = await reporting
    assert (report.turns, report.different, report.skipped) == (2, 2, 0)
    assert tables_holding(sql, "quick") | tables_holding(sql, "slow") == set()

    await trial.delete()
    assert (
        sql("select from trial_turns union all select from accounts where run_id = %s", trial.id)
        == []
    )
    for gone in (trial.report, trial.turns, trial.cancel, trial.delete):
        with pytest.raises(NotFound, match="no trial"):
            await gone()


async def test_few_turns_run_at_once_and_a_cancel_skips_the_rest(app, sql):
    async def script(messages):
        await asyncio.Event().wait()

    candidate = define(app, "candidate", script)
    await store_turns(define(app, "support", as_stored), "abc")
    async with app.running():
        trial = await candidate.try_on("support", concurrency=2)
        await until(lambda: sql.states().get("executing") == 2)
        with pytest.raises(TimeoutError, match="6 turns left"):
            await trial.report(timeout=0)
        assert sql.states()["waiting"] == 4
        assert await trial.cancel() == 6
        report = await trial.report(timeout=30)
    assert (report.turns, report.problems) == (0, {"its job was cancelled or lost": 6})


def test_another_process_goes_on_only_with_the_same_candidate(app, make_app):
    asyncio.run(store_turns(define(app, "support", as_stored), "a"))
    options = {"instructions": lambda context: "Help."}
    begun = define(app, "candidate", as_stored, **options).try_on_sync(
        "support", compare=str.__eq__
    )
    other = define(make_app(), "candidate", as_stored, instructions="Other.")
    same = define(make_app(), "candidate", as_stored, **options)
    for agent, compare in ((other, str.__eq__), (same, None), (same, str.__ne__)):
        with pytest.raises(TimeoutError, match="no node has the candidate"):
            agent.trial(begun.id, compare=compare).report_sync(timeout=0.01)
    assert same.trial(begun.id, compare=str.__eq__).report_sync(30).same == 2


async def test_a_drain_runs_a_trial(app):
    await store_turns(define(app, "support", as_stored), "a")
    candidate = define(app, "candidate", as_stored, instructions=lambda context: "Help.")
    trial = await candidate.try_on("support")
    assert (await drain(app, None, False, True, limit=10)).completed == 2
    assert (await trial.report(timeout=0)).same == 2


@pytest.mark.slow
async def test_a_thousand_turns_survive_a_killed_node_and_each_counts_once(app, sql, nodes):
    asked, killed = Counter(), []

    def start():
        return nodes.start(f"{shop.__name__}:app", env={"MODEL_URL": server.base_url})

    async def script(messages):
        asked[messages[0].text, len(messages)] += 1
        if asked.total() > 300 and not killed:
            await asyncio.sleep(3600)
        if len(messages) == 1 and messages[0].text.endswith("7"):
            return Reply("", [ToolCall("refund")], shop.USAGE)
        return as_stored(messages)

    await store_turns(define(app, "support", as_stored), ["seed"])
    shop.copy_turns(sql, "seed", [str(order) for order in range(1, 500)])
    with ScriptedServer(script) as server:
        candidate = shop.served_candidate(app, server.base_url)
        first = start()
        trial = await candidate.try_on("support", limit=1000, budget=Budget(dollars=10))
        await until(lambda: asked.total() == 310)
        first.kill()
        killed.append(first)
        start()
        await until(lambda: len(asked) == 1000, timeout=100)
        await until(lambda: not trial.progress_sync().pending)

    report = await trial.report(timeout=0)
    counts = (report.turns, report.same, report.different, report.failed, report.skipped)
    assert counts == (1000, 950, 50, 0, 0)
    assert len(asked) == 1000
    assert 1010 <= asked.total() == report.spent.turns <= 1020
    assert report.after.tokens == 1000 * shop.USAGE.total_tokens
    assert len({(turn.run_id, turn.position) for turn in await trial.turns(limit=1000)}) == 1000
    assert sql.value("select count(*) from model_usage where is_bound") == 10
