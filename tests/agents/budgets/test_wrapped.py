"""Rates and budgets hold wherever a model is called from."""

import asyncio
import time
from decimal import Decimal

import pytest

from stepwell import Job, Rate
from stepwell.agents import (
    Agent,
    Budget,
    Context,
    Fallback,
    Finish,
    Message,
    ModelError,
    Price,
    RateLimited,
    Reply,
    Request,
    Spending,
    ToolCall,
    Usage,
)
from stepwell.agents.models import traced_complete
from stepwell.testing import ScriptedModel
from tests.agents.budgets.billing import Bill, failure_of
from tests.agents.models.test_tracing import tokens
from tests.agents.scripts import calling
from tests.support.waiting import until

HI = [Message.user("hi")]
HOURLY = Rate(1, per=3600)


class Wrapper:
    def __init__(self, inner):
        self.inner = inner

    async def complete(self, messages, request):
        return await self.inner.complete(messages, request)


class Forgiving(Wrapper):
    async def complete(self, messages, request):
        try:
            return await asyncio.create_task(self.inner.complete(messages, request))
        except Exception:
            return Reply("Sorry.")


class OnTheFly(Wrapper):
    async def complete(self, messages, request):
        return await RateLimited(self.inner, requests=HOURLY).complete(messages, request)


class Thrice(Wrapper):
    """It also drops the request, and so any limit on the output."""

    async def complete(self, messages, request):
        return [await self.inner.complete(messages, Request()) for _ in range(3)][-1]


class OwnProvider:
    def __init__(self, bill):
        self.bill = bill

    async def complete(self, messages, request):
        return self.bill.script(messages, request)


def hourly(model):
    return RateLimited(model, requests=HOURLY)


PLACES = {
    "deep": lambda bill: Wrapper(Wrapper(hourly(bill.model()))),
    "in a task, under an except": lambda bill: Forgiving(hourly(bill.model())),
    "made on the fly": lambda bill: OnTheFly(bill.model()),
    "around a wrapper": lambda bill: hourly(Wrapper(bill.model())),
    "around a class with a provider": lambda bill: Wrapper(hourly(OwnProvider(bill))),
    "inner of two": lambda bill: RateLimited(hourly(bill.model()), requests=Rate(9, per=60)),
    "outer of two": lambda bill: hourly(RateLimited(bill.model(), requests=Rate(9, per=3600))),
    "around a fallback": lambda bill: hourly(Fallback(bill.model(), bill.model(name="second"))),
    "in a wrapped fallback": lambda bill: Wrapper(Fallback(hourly(bill.model()))),
}


@pytest.mark.parametrize(
    "place",
    [pytest.param(each, marks=[pytest.mark.slow] * (n > 1)) for n, each in enumerate(PLACES)],
)
async def test_a_rate_holds_and_its_job_snoozes(app, sql, place):
    bill = Bill(5)
    agent = Agent(app, "shop", model=PLACES[place](bill), budget=Budget(tokens=9000))
    async with app.running():
        result = await (await agent.start("go")).result(timeout=30)
        waiting = await agent.start("go")
        await until(lambda: sql.states().get("scheduled"))
    assert sql("select attempt, errors from jobs where state = 'scheduled'") == [(0, [])]
    assert (len(bill.usages), result.usage.total_tokens) == (1, bill.tokens)
    assert (await waiting.spent()).tokens == 0


async def test_a_fallback_moves_on_from_a_wrapper_whose_model_has_no_room(app):
    first, second = Bill(), Bill()
    agent = Agent(app, "shop", model=Fallback(Wrapper(hourly(first.model())), second.model()))
    async with app.running():
        for _ in range(2):
            await (await agent.start("go")).result(timeout=30)
    assert (len(first.usages), len(second.usages)) == (1, 1)


@pytest.mark.slow
async def test_a_step_snoozes_only_if_all_of_its_calls_are_held_back(app, sql):
    free = Bill()
    models = {
        "brief": timed(Rate(1, per=0.5), "brief")[0],
        "hourly": hourly(Bill().model()),
        "free": free.model(),
    }

    class ByText:
        async def complete(self, messages, request):
            return await models[messages[0].text].complete(messages, request)

    agent = Agent(app, "shop", model=ByText())

    @agent.step(on="message")
    async def fan_out(ctx: Context):
        names = (await ctx.messages())[-1].text.split()
        await asyncio.gather(*(ctx.complete([Message.user(name)]) for name in names))
        return Finish("ok")

    async with app.running():
        for text in ("brief hourly", "brief free"):
            await (await agent.start(text)).result(timeout=30)
        assert len(free.usages) == 1
        await agent.start("hourly hourly")
        await until(lambda: sql.states().get("scheduled"))


def timed(rate, name):
    times = []
    model = ScriptedModel(lambda _: times.append(time.monotonic()) or "ok")
    return RateLimited(model, requests=rate, name=name), times


async def test_a_wrapper_that_needs_more_calls_than_a_period_allows_repeats_none(app):
    model, times = timed(Rate(2, per=0.1), "thrice")
    agent = Agent(app, "shop", model=Thrice(model))
    async with app.running():
        await (await agent.start("go")).result(timeout=30)
    first, _, third = times
    assert third - first > 0.1


async def test_direct_calls_in_jobs_and_tools_count_with_an_agents(app):
    limited, spare = Bill(), Bill()
    model = Fallback(RateLimited(limited.model(), requests=Rate(3, per=3600)), spare.model())
    direct = Agent(app, "direct", model=ScriptedModel(calling(("ask", {}))))
    plain = Agent(app, "plain", model=model)

    @direct.tool
    async def ask() -> str:
        return (await model.complete(HI)).text

    @app.worker
    async def on_the_loop(job: Job) -> None:
        await model.complete(HI)

    @app.worker
    def in_a_thread(job: Job) -> None:
        asyncio.run(model.complete(HI))

    async with app.running():
        await (await direct.start("go")).result(timeout=30)
        for worker in (on_the_loop, in_a_thread):
            await app.jobs.wait((await app.enqueue(worker.new())).id, timeout=30)
        assert (len(limited.usages), len(spare.usages)) == (3, 0)
        await (await plain.start("go")).result(timeout=30)
    assert (len(limited.usages), len(spare.usages)) == (3, 1)


async def test_calls_outside_any_job_are_counted_in_the_process():
    model, times = timed(Rate(2, per=0.05), "no job")
    await asyncio.gather(*(model.complete(HI) for _ in range(5)))
    assert len(times) == 5
    assert all(later - earlier > 0.05 for earlier, later in zip(times, times[2:], strict=False))


async def test_metrics_count_a_wrapped_call_once(spans, metrics):
    bill = Bill()
    model = Wrapper(RateLimited(OwnProvider(bill), requests=HOURLY, name="counted once"))
    await traced_complete(model, HI, Request())
    assert sum(tokens(metrics)) == bill.tokens


async def test_a_budget_holds_for_a_wrapper_that_calls_often_and_drops_the_limit(app):
    bill = Bill(600)
    agent = Agent(app, "shop", model=Thrice(bill.model()))
    async with app.running():
        run = await agent.start("go", budget=Budget(tokens=1500))
        failure = await failure_of(run)
    assert failure.reason == "budget"
    assert await run.spent() == Spending(bill.tokens, None, 3)
    assert failure.usage.total_tokens == bill.tokens <= 1500


async def test_each_call_of_a_wrapper_has_the_price_of_the_model_that_answered(app):
    cheap, dear = (
        ScriptedModel(lambda _: Reply("ok", usage=Usage(1000, 0)), name=name) for name in "ab"
    )

    class Both(Wrapper):
        async def complete(self, messages, request):
            replies = await asyncio.gather(*(m.complete(messages, request) for m in self.inner))
            return Reply("ok", usage=replies[0].usage + replies[1].usage)

    prices = {"a": Price(input=1, output=1), "b": Price(input=10, output=10)}
    agent = Agent(app, "shop", model=Both([cheap, dear]), prices=prices)
    async with app.running():
        run = await agent.start("go", budget=Budget(dollars=0.5))
        result = await run.result(timeout=30)
    assert await run.spent() == Spending(2000, Decimal("0.011"), 2)
    assert result.usage.total_tokens == 2000


async def test_a_class_is_charged_what_it_reports_beyond_the_models_that_it_called(app):
    class Mixed(Wrapper):
        name = "mixed"

        async def complete(self, messages, request):
            await self.inner.complete(messages, request)
            return Reply("ok", usage=Usage(900, 100))

    agent = Agent(
        app, "shop", model=Mixed(Bill().model()), prices={"mixed": Price(input=1, output=1)}
    )
    async with app.running():
        run = await agent.start("go", budget=Budget(dollars=1))
        await run.result(timeout=30)
    assert await run.spent() == Spending(1000, Decimal("0.001"), 1)


async def test_usage_that_cannot_include_the_inner_call_is_charged_whole(app):
    class Routing(Wrapper):
        async def complete(self, messages, request):
            await self.inner.complete(messages, request)
            return Reply("ok", usage=Usage(100, 400))

    bill = Bill(1000)
    agent = Agent(app, "shop", model=Routing(bill.model()), budget=Budget())
    async with app.running():
        run = await agent.start("go")
        await run.result(timeout=30)
    assert await run.spent() == Spending(bill.tokens + 500, None, 2)


@pytest.mark.parametrize(
    "usage", [Usage(10, 10), pytest.param(Usage(reported=False), marks=pytest.mark.slow)]
)
async def test_a_class_that_answers_for_a_model_that_is_down_spends_turns(app, usage):
    def down(messages):
        raise ModelError("down", retryable=True, status=503)

    class Rescuing(Wrapper):
        async def complete(self, messages, request):
            try:
                return await self.inner.complete(messages, request)
            except ModelError:
                return Reply(tool_calls=[ToolCall("again", {})], usage=usage)

    agent = Agent(app, "shop", model=Rescuing(ScriptedModel(down)), budget=Budget(turns=2))

    @agent.tool
    async def again() -> str:
        return "ok"

    async with app.running():
        run = await agent.start("go")
        assert (await failure_of(run)).reason == "budget"
    spent = await run.spent()
    assert spent.turns == 2
    assert spent.tokens == 40 if usage.reported else spent.tokens > 2 * 4096


async def test_a_call_from_a_thread_with_no_context_is_charged_and_counted(app):
    class Blocking(Wrapper):
        def call(self, messages, request):
            return [asyncio.run(self.inner.complete(messages, request)) for _ in range(2)][-1]

        async def complete(self, messages, request):
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(None, self.call, messages, request)

    first, spare = Bill(), Bill()
    model = Blocking(Fallback(hourly(first.model()), spare.model()))
    agent = Agent(app, "shop", model=model, budget=Budget(tokens=9000))
    async with app.running():
        run = await agent.start("go")
        await run.result(timeout=30)
    assert (len(first.usages), len(spare.usages)) == (1, 1)
    assert await run.spent() == Spending(first.tokens + spare.tokens, None, 2)


async def test_a_class_can_report_a_free_reply(app):
    class Cached:
        async def complete(self, messages, request):
            return Reply("ok", usage=Usage(0, 0))

    agent = Agent(app, "shop", model=Cached(), prices={"Cached": Price(input=1, output=1)})
    async with app.running():
        run = await agent.start("go")
        await run.result(timeout=30)
    assert await run.spent() == Spending(0, Decimal(0), 1)


async def test_a_class_with_a_provider_of_its_own_and_no_price_is_not_called(app):
    calls = []

    class Unpriced:
        async def complete(self, messages, request):
            calls.append(request)
            return Reply("ok", usage=Usage(1, 1))

    agent = Agent(app, "shop", model=Unpriced(), budget=Budget(dollars=1))
    async with app.running():
        failure = await failure_of(await agent.start("go"))
    assert "Unpriced has no known price" in failure.detail
    assert calls == []


@pytest.mark.slow
async def test_reported_usage_stands_in_for_bytes_behind_a_wrapper_that_adds_instructions(app):
    class Instructing(Wrapper):
        async def complete(self, messages, request):
            return await self.inner.complete(messages, Request("Be brief."))

    model = Instructing(ScriptedModel(lambda _: Reply("ok", usage=Usage(2500, 10))))
    agent = Agent(app, "shop", model=model)
    async with app.running():
        run = await agent.start("word " * 2000, budget=Budget())
        await run.result(timeout=30)
        run = await agent.send(run.conversation_id, "more", budget=Budget(tokens=4000))
        assert (await run.result(timeout=30)).output == "ok"
