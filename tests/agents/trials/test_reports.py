"""What a trial samples, and what its report says."""

import json
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from stepwell import InvalidInput, Next, NotFound
from stepwell.agents import (
    Agent,
    Budget,
    Caps,
    Conversations,
    Finish,
    Message,
    ModelError,
    Reply,
    ToolCall,
)
from stepwell.agents.trials.comparison import difference
from stepwell.testing import ScriptedModel
from tests.agents.trials.shop import USAGE, as_stored, define, store_turns
from tests.agents.visibility.witness import say

UNCHANGED = ("conversations", "runs", "messages", "setups", "setup_uses", "approvals", "drafts")


def changed(messages):
    order, stored = messages[0].text, as_stored(messages)
    is_first = len(messages) == 1
    if order == "broken" and is_first:
        raise ModelError("no such model", status=404)
    replies = {
        ("tools", True): Reply("", [ToolCall("refund")], USAGE),
        ("arguments", True): Reply("", [ToolCall("look_up", {"order": "\0", "n": 5})], USAGE),
        ("now_answers", True): Reply("No idea.", usage=USAGE),
        ("now_calls", False): Reply("", [ToolCall("refund")], USAGE),
        ("reworded", False): Reply("It is on its way.", usage=USAGE),
        ("wrong", False): Reply("It is lost.", usage=USAGE),
        ("cut", False): Reply("It", usage=USAGE, finish="length"),
    }
    return replies.get((order, is_first), stored)


async def test_a_report_says_where_decisions_differ_and_nothing_else_happens(app, sql):
    ran = []
    support = define(app, "support", as_stored, ran, instructions="Old.")
    candidate = define(app, "candidate", changed, ran, instructions="New.")
    orders = ["tools", "arguments", "now_answers", "now_calls", "reworded", "broken", "cut", "same"]
    await store_turns(support, orders, partition="acme")
    await Caps(app).set("acme", dollars=0)
    before = {table: sql(f"select stored::text from {table} stored") for table in UNCHANGED}

    trial = await candidate.try_on(agent="support", budget=Budget(dollars=5))
    assert set(sql("select priority, queue from live_jobs")) == {(9, "agents")}
    report = await trial.report(timeout=30)

    counts = (report.turns, report.same, report.different, report.failed, report.skipped)
    assert counts == (16, 10, 4, 2, 0)
    assert report.differences == dict.fromkeys(orders[:4], 1)
    assert report.uncompared == 1
    assert report.problems == {
        "ModelError: no such model": 1,
        "the answer was cut short (length)": 1,
    }
    assert (report.before.dollars, report.after.dollars) == (Decimal("0.028"), Decimal("0.056"))
    assert report.before.tokens == report.after.tokens == 14 * 1100
    assert report.before.seconds >= 0
    assert report.after.seconds > 0
    assert report.spent.dollars == Decimal("0.06")
    [charged] = await Conversations(app).usage(agent="candidate.trial", by=["partition"])
    assert (charged.partition, charged.dollars) == (None, report.spent.dollars)

    different = await trial.turns("different", limit=3)
    different += await trial.turns("different", after=different[-1].number)
    assert sorted(turn.difference for turn in different) == sorted(orders[:4])
    assert all(turn.difference == turn.conversation_id for turn in different)
    [turn] = [each for each in different if each.difference == "arguments"]
    sides = [each.tool_calls[0].arguments["order"] for each in (turn.stored, turn.reply)]
    assert (sides, turn.instructions) == (["arguments", "\0"], "New.")

    assert len(ran) == len(orders)
    assert before == {table: sql(f"select stored::text from {table} stored") for table in UNCHANGED}


def call(name="pay", **arguments):
    return ToolCall(name, arguments, id=f"{name}{len(arguments)}")


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ([call(a=1, b=[2.0]), call("log")], [call("log"), call(b=[2], a=1.0)], None),
        ([call(a=1)], [call(a=True)], "arguments"),
        ([call(a=1)], [call(a="1")], "arguments"),
        ([call(a=2**53)], [call(a=2**53 + 1)], "arguments"),
        ([call(a=[1, 2])], [call(a=[2, 1])], "arguments"),
        ([call()], [ToolCall("pay", raw_arguments="{", problem="not JSON")], "arguments"),
        ([call()], [call(), call()], "tools"),
    ],
)
def test_calls_are_compared_by_their_meaning(before, after, found):
    assert difference(Message.assistant("So.", before), Message.assistant("Well.", after)) == found


@pytest.mark.parametrize(
    ("after", "found"),
    [(' {"b":"x y",\n"a":1.0}', None), ('{"a": 1, "b": "x  y"}', "answer"), ('{"a": 1', "answer")],
)
def test_answers_in_json_are_compared_by_their_values(after, found):
    assert difference(Message.assistant('{"a": 1, "b": "x y"}'), Message.assistant(after)) == found


async def test_a_function_or_a_model_compares_the_answers_that_differ(app):
    replies, compared = [], []

    def script(messages):
        replies.append(changed(messages))
        return replies[-1]

    def function(before, after):
        compared.append(before)
        if len(compared) == 1:
            raise ModelError("busy", retryable=True, retry_after=0.01)
        return "lost" not in after

    def judge(messages):
        case = json.loads(messages[0].text)
        said = {"same": "lost" not in case["second_answer"], "reason": f"On {case['message']}."}
        return Reply(json.dumps(said), usage=USAGE)

    support, candidate = define(app, "support", as_stored), define(app, "candidate", script)
    await store_turns(support, ["reworded", "wrong", "same"])
    for compare, spent in ((function, "0.024"), (ScriptedModel(judge, name="old"), "0.028")):
        trial = await candidate.try_on("support", compare=compare)
        report = await trial.report(timeout=30)
        assert (report.same, report.differences, report.uncompared) == (5, {"answer": 1}, 0)
        assert (report.after.dollars, report.spent.dollars) == (Decimal("0.024"), Decimal(spent))
    assert (len(replies), len(compared)) == (12, 3)
    assert [turn.reason for turn in await trial.turns("different")] == ["On wrong."]

    trial = await candidate.try_on("support", compare=lambda before, after: 0.1)
    [(problem, count)] = (await trial.report(timeout=30)).problems.items()
    assert (problem, count) == (
        "compare: StepMisuse: compare must return True or False, not float",
        2,
    )


async def test_the_candidate_gets_each_runs_own_context_and_its_own_output_type(app):
    @dataclass
    class Plan:
        name: str

    seen = []

    def script(messages, request):
        seen.append((request.instructions, [tool.name for tool in request.tools]))
        return '{"name": "x"}' if request.tools else "Not JSON."

    support = Agent(app, "support", model=ScriptedModel(lambda messages: "ok"), context=Plan)
    candidate = Agent(
        app,
        "candidate",
        model=ScriptedModel(script),
        instructions=lambda plan: plan.name,
        context=Plan,
        output=Plan,
    )
    candidate.tool(name="refund", when=lambda plan: plan.name == "pro")(lambda: None)
    async with app.running():
        await say(support, "one", context=Plan("free"))
        await (await support.send("c", "two", context=Plan("pro"))).result(timeout=30)
        report = await (await candidate.try_on("support")).report(timeout=30)
    assert sorted(seen) == [("free", []), ("pro", ["refund"])]
    assert (report.different, report.failed) == (1, 1)
    assert "does not fit its type" in next(iter(report.problems))


async def test_what_a_run_would_refuse_fails_and_typed_or_empty_answers_must_be_equal(app, served):
    @dataclass
    class Answer:
        text: str

    def cutting(messages):
        return Reply("", [ToolCall("look_up", {"order": "a"})], USAGE, "length")

    async def report_of(candidate, **options):
        return await (await candidate.try_on("support", **options)).report(timeout=30)

    await store_turns(define(app, "support", as_stored), "a")
    lacking, stricter = (Agent(app, name, model=ScriptedModel(as_stored)) for name in "ls")
    stricter.tool(name="look_up")(lambda order, n, region: None)
    for candidate, cause in ((lacking, "no tool 'look_up'"), (stricter, "region")):
        report = await report_of(candidate)
        assert (report.same, report.failed) == (1, 1)
        assert cause in next(iter(report.problems))

    typed = define(app, "typed", lambda messages: '{"text": "Shipped."}', output=Answer)
    for candidate in (typed, define(app, "silent", lambda messages: "")):
        assert (await report_of(candidate)).differences == {"answer": 1, "now_answers": 1}
    assert not typed._versions.current().is_whole

    report = await report_of(define(app, "cut", as_stored, model=served(cutting)))
    assert (report.failed, report.spent.tokens, report.is_estimate) == (2, 2200, False)
    for wrong in (5, lambda answer: True):
        with pytest.raises(InvalidInput, match="function of two answers"):
            await report_of(typed, compare=wrong)


async def test_the_sample_has_only_the_agents_own_turns_and_is_the_same_each_time(app):
    def route(messages):
        return Reply("", [ToolCall("transfer_to_support")])

    support = define(app, "support", as_stored)
    desk = Agent(app, "desk", model=ScriptedModel(route))
    desk.hand_off_to(support)

    @desk.step(on="message")
    def guard(ctx):
        return Finish("No.") if ctx.messages_sync()[-1].text == "rude" else Next(desk.turn.new())

    await store_turns(support, ["a", "b", "c"], partition="acme")
    between = datetime.now(UTC)
    await store_turns(desk, ["handed", "rude"])
    await support.fork("a")

    async def sample(agent=None, **options):
        turns = await (await support.try_on(agent, **options)).turns()
        return [(turn.conversation_id, turn.position) for turn in turns]

    of_acme = [(order, at) for order in "abc" for at in (1, 3)]
    assert sorted(await sample(since=date(2020, 1, 1))) == [*of_acme, ("handed", 3)]
    assert await sample("desk") == [("handed", 1)]
    assert await sample(since=between) == [("handed", 3)]
    assert sorted(await sample(until=between)) == sorted(await sample(partition="acme")) == of_acme
    assert len(few := await sample(limit=2)) == 2
    assert await sample(limit=2) == few

    with pytest.raises(NotFound, match='"suport" has no stored turn'):
        await sample("suport")
    for wrong in ({"limit": 0}, {"limit": 10_001}, {"budget": 5}, {"since": "today"}):
        with pytest.raises(InvalidInput, match=next(iter(wrong))):
            await sample(**wrong)


async def test_a_call_that_a_loop_made_up_is_no_turn(app):
    class Loop:
        tools = {}  # noqa: RUF012

        async def turn(self, turn):
            if len(messages := await turn.messages()) == 1:
                turn.call_tools(Message.assistant("", [call("log")]), offered=())
            else:
                reply = await turn.ask(messages)
                turn.finish(reply.text, reply.message)

        async def call(self, ctx, tool, arguments):
            raise AssertionError

    await store_turns(Agent(app, "looping", model=ScriptedModel(as_stored), loop=Loop()), "a")
    trial = await define(app, "candidate", as_stored).try_on("looping")
    assert [turn.position for turn in await trial.turns()] == [3]


@pytest.mark.parametrize(
    ("budget", "tried"), [(Budget(dollars=0.02), 4), (Budget(turns=3), 3), (Budget(time=0), 0)]
)
async def test_the_turns_past_the_budget_are_skipped(app, budget, tried):
    def script(messages):
        asked.append(messages)
        return as_stored(messages)

    asked, candidate = [], define(app, "candidate", script)
    await store_turns(define(app, "support", as_stored), "abcd")
    report = await (await candidate.try_on("support", budget=budget)).report(timeout=30)
    assert tried <= report.turns == report.same == len(asked) < 8
    assert report.spent.dollars == len(asked) * Decimal("0.004") <= Decimal("0.02")
    [(reason, count)] = report.problems.items()
    assert (reason.startswith("over budget"), count) == (True, report.skipped)
    assert report.turns + report.skipped == 8
