import asyncio
import random
from decimal import Decimal

import pytest

from stepwell import InvalidInput
from stepwell.agents import (
    Agent,
    Budget,
    ModelError,
    Price,
    Reply,
    Spending,
    ToolCall,
    Usage,
)
from stepwell.agents.models import Fallback
from stepwell.agents.steps import retries
from stepwell.testing import ScriptedModel, ScriptedServer
from tests.agents.budgets.billing import BOUND_OF_GO, Bill, failure_of
from tests.agents.models.canned import FORMATS
from tests.agents.scripts import assert_each_call_has_one_result
from tests.support.waiting import until

PRICES = {"scripted": Price(input=3, output=15)}


def looping(app, model, result="ok", name="shop", **options):
    agent = Agent(app, name, model=model, **options)

    @agent.tool
    async def look() -> str:
        return result

    return agent


def answering(*outcomes):
    waiting = list(outcomes)

    def script(messages):
        if isinstance(outcome := waiting.pop(0), Exception):
            raise outcome
        return outcome

    return script


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", FORMATS.values())
async def test_a_cap_of_1500_tokens_holds_against_a_model_that_never_stops(app, kind, stream):
    bill = Bill(49, "look")
    with ScriptedServer(bill.script) as server:
        model = kind("scripted", base_url=server.base_url, max_tokens=50, stream=stream)
        agent = looping(app, model)
        async with app.running():
            run = await agent.start("go", budget=Budget(tokens=1500))
            failure = await failure_of(run)
    assert failure.reason == "budget"
    assert "tokens are left" in failure.detail
    assert 1000 < bill.tokens <= 1500
    assert failure.usage.total_tokens == bill.tokens
    assert await run.spent() == Spending(bill.tokens, None, len(server.requests))
    assert_each_call_has_one_result(await agent.messages(run.conversation_id))


async def test_no_mix_of_sizes_passes_a_cap_of_tokens_or_dollars(app):
    rng, cases = random.Random(6), []
    for n in range(30):
        wants = rng.choice([20, 300, 6000])
        bill = Bill(wants, "look")
        model = bill.model(max_tokens=rng.choice([None, wants]))
        result = rng.choice("a語🙂") * rng.choice([1, 200, 3000])
        agent = looping(
            app, model, result, f"a{n}", prices=PRICES, instructions="é" * rng.randrange(300)
        )
        cap = rng.randrange(500, 20_000)
        budget = Budget(tokens=cap) if n % 2 else Budget(dollars=Decimal(cap) / 200_000)
        cases.append((agent, bill, budget))
    async with app.running():
        runs = [await agent.start("go", budget=budget) for agent, _, budget in cases]
        for run, (_, bill, budget) in zip(runs, cases, strict=True):
            failure = await failure_of(run)
            dollars = sum(map(PRICES["scripted"].of, bill.usages))
            assert await run.spent() == Spending(bill.tokens, dollars, len(bill.usages))
            assert failure.usage.total_tokens == bill.tokens
            assert bill.tokens <= budget.tokens if budget.tokens else dollars <= budget.dollars
    assert sum(len(bill.usages) > 1 for _, bill, _ in cases) >= 10


async def test_reported_usage_stands_in_for_the_bytes_of_the_earlier_prompt(app):
    first = Reply("", [ToolCall("look")], Usage(2500, 10))
    model = ScriptedModel(answering(first, Reply("done", usage=Usage(2520, 10))), max_tokens=100)
    agent = looping(app, model)
    async with app.running():
        # There is room for its 10,000 bytes once, and not again after the first call.
        run = await agent.start("word " * 2000, budget=Budget(tokens=11_000))
        assert (await run.result(timeout=30)).output == "done"


async def test_usage_reported_for_other_instructions_is_not_trusted(app):
    bill, instructions = Bill(20), ["short"]
    agent = Agent(app, "shop", model=bill.model(), instructions=lambda _: instructions[0])
    async with app.running():
        run = await agent.start("hi", budget=Budget(tokens=1000))
        await run.result(timeout=30)
        instructions[0] = "long " * 1000
        run = await agent.send(run.conversation_id, "hi", budget=Budget(tokens=1000))
        assert (await failure_of(run)).reason == "budget"
    assert len(bill.usages) == 1


async def test_a_model_with_no_limit_is_given_what_is_left(app):
    bill = Bill(5000)
    agent = Agent(app, "shop", model=bill.model(), budget=Budget(tokens=1500))
    async with app.running():
        failure = await failure_of(await agent.start("go"))
    assert failure.reason == "budget"
    assert f"cut at the {bill.usages[0].output_tokens:,} tokens" in failure.detail
    assert 1400 < failure.usage.total_tokens == bill.tokens <= 1500


@pytest.mark.parametrize("kind", FORMATS.values())
async def test_a_request_that_the_provider_drops_is_not_sent_again_unreserved(
    app, kind, monkeypatch
):
    monkeypatch.setattr(retries, "_LONGEST_BACKOFF", 0.01)

    def script(messages):
        raise ConnectionError

    with ScriptedServer(script) as server:
        agent = Agent(app, "shop", model=kind("scripted", base_url=server.base_url, max_tokens=900))
        async with app.running():
            failure = await failure_of(await agent.start("go", budget=Budget(tokens=1500)))
    names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
    limits = [body[name] for body in server.requests for name in names if name in body]
    assert (failure.reason, limits) == ("budget", [900, 1500 - 900 - 2 * BOUND_OF_GO])


async def test_a_tool_call_that_the_budget_cuts_short_is_blamed_on_the_budget(app):
    cut = ModelError("cut short", code="truncated_tool_call")
    agent = looping(app, ScriptedModel(answering(cut)))
    async with app.running():
        run = await agent.start("go", budget=Budget(tokens=1500))
        assert (await failure_of(run)).reason == "budget"


@pytest.mark.parametrize("turns", [0, 3])
async def test_a_budget_of_turns(app, turns):
    bill = Bill(tool="look")
    agent = looping(app, bill.model(), budget=Budget(turns=9))
    async with app.running():
        failure = await failure_of(await agent.start("go", budget=Budget(turns=turns)))
    assert (failure.reason, len(bill.usages)) == ("budget", turns)


@pytest.mark.parametrize(
    ("error", "is_free"),
    [
        ({"status": 429}, True),
        ({"status": 529}, True),
        ({"sent": False}, True),
        ({"status": 500}, False),
        ({"status": 408}, False),
        ({}, False),
    ],
)
async def test_a_failed_call_is_spent_unless_it_cannot_have_been_billed(app, error, is_free):
    failure = ModelError("no", retryable=True, retry_after=0.01, **error)
    model = ScriptedModel(answering(failure, Reply("ok", usage=Usage(5, 5))), max_tokens=500)
    agent = Agent(app, "shop", model=model)
    async with app.running():
        run = await agent.start("go", budget=Budget(tokens=5000))
        await run.result(timeout=30)
    spent = await run.spent()
    assert (spent.tokens, spent.turns) == ((10, 1) if is_free else (10 + BOUND_OF_GO + 500, 2))


async def test_a_reply_with_no_usage_is_charged_its_bound(app):
    class Silent:
        max_tokens = 500

        async def complete(self, messages, request):
            return Reply("ok")

    agent = Agent(app, "shop", model=Silent(), budget=Budget(tokens=5000))
    async with app.running():
        run = await agent.start("go")
        await run.result(timeout=30)
    assert (await run.spent()).tokens == BOUND_OF_GO + 500


async def test_a_cancelled_call_stays_spent(app, sql):
    asked = asyncio.Event()

    async def script(messages):
        asked.set()
        await asyncio.Event().wait()

    agent = Agent(app, "shop", model=ScriptedModel(script, max_tokens=500))
    async with app.running():
        run = await agent.start("go", budget=Budget(tokens=5000))
        await asked.wait()
        await run.cancel()
        await until(lambda: not sql("select from reservations"))
    assert (await run.spent()).tokens == BOUND_OF_GO + 500


async def test_each_model_of_a_fallback_is_charged_at_its_own_price(app):
    down = ScriptedModel(answering(ModelError("no", status=529)), name="dear")
    cheap = ScriptedModel(answering(Reply("ok", usage=Usage(1000, 100, 800))), name="cheap")
    prices = {
        "dear": Price(input=100, output=100),
        "cheap": Price(input=1, output=2, cache_read=0.1),
    }
    agent = Agent(app, "shop", model=Fallback(down, cheap), prices=prices)
    async with app.running():
        run = await agent.start("go")
        await run.result(timeout=30)
    assert await run.spent() == Spending(1100, Decimal("0.00048"), 1)
    answer = (await agent.messages(run.conversation_id))[-1]
    assert (answer.marks["tokens"], answer.marks["dollars"]) == ([1000, 100], "0.00048")


async def test_a_listed_model_needs_no_price(app):
    model = ScriptedModel(answering(Reply("ok", usage=Usage(1000, 100))), name="gpt-4o-mini")
    agent = Agent(app, "shop", model=model, budget=Budget(dollars=0.01))
    async with app.running():
        run = await agent.start("go")
        await run.result(timeout=30)
    assert (await run.spent()).dollars == Decimal("0.00021")


async def test_dollars_with_no_known_price_make_no_call(app):
    bill = Bill()
    agent = Agent(app, "shop", model=bill.model(), budget=Budget(dollars=1))
    async with app.running():
        failure = await failure_of(await agent.start("go"))
    assert (failure.reason, bill.usages) == ("budget", [])
    assert "scripted has no known price" in failure.detail


@pytest.mark.parametrize("limit", [{"tokens": 1500}, {"dollars": 0.01}, {"turns": 3}])
async def test_resuming_every_failure_does_not_pass_the_budget(app, limit):
    bill = Bill(tool="look")
    agent = looping(app, bill.model(max_tokens=100), prices=PRICES, max_turns=1)
    async with app.running():
        runs = [await agent.start("go", budget=Budget(**limit))]
        while (await failure_of(runs[-1])).reason != "budget" and len(runs) < 20:
            runs.append(await agent.resume(runs[-1].id))
        with pytest.raises(InvalidInput, match="pass budget="):
            await agent.resume(runs[-1].id)

        ((name, most),) = limit.items()
        assert 0 < sum([getattr(await run.spent(), name) for run in runs]) <= most
        calls = len(bill.usages)
        await failure_of(await agent.resume(runs[-1].id, budget=Budget(turns=1)))
        assert 1 < calls == len(bill.usages) - 1


async def test_a_resumed_run_has_the_time_that_was_left(app, sql):
    agent = looping(app, Bill().model())
    run = await agent.start("go", budget=Budget(time=600))
    sql("update runs set started_at = started_at - interval '601 seconds'")
    await run.cancel()
    async with app.running():
        assert (await failure_of(await agent.resume(run.id))).reason == "budget"


async def test_a_run_with_no_budget_keeps_no_account_and_sets_no_limit(app, sql):
    limits = []
    model = ScriptedModel(lambda messages, request: limits.append(request.max_tokens) or "ok")
    agent = Agent(app, "shop", model=model)
    sql("drop table accounts, reservations cascade")
    async with app.running():
        assert (await (await agent.start("go")).result(timeout=30)).output == "ok"
    assert limits == [None]


@pytest.mark.parametrize(
    "limits",
    [
        {"tokens": -1},
        {"tokens": 1.5},
        {"dollars": float("nan")},
        {"dollars": "1"},
        {"dollars": Decimal("sNaN")},
        {"turns": True},
        {"time": -1},
    ],
)
def test_a_wrong_limit_is_refused(limits):
    with pytest.raises(InvalidInput, match=f"a budget's {next(iter(limits))}"):
        Budget(**limits)


async def test_a_budget_must_be_a_budget(app):
    agent = Agent(app, "shop", model=Bill().model())
    with pytest.raises(InvalidInput, match=r"Budget\(tokens="):
        await agent.start("go", budget=1500)
