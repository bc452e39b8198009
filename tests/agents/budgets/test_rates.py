import pytest

from stepwell import ConfigError, Rate
from stepwell.agents import (
    Agent,
    Budget,
    Context,
    Finish,
    Message,
    ModelError,
    OpenAIChat,
    RateLimited,
)
from stepwell.agents.budgets.held_back import Timetable
from stepwell.agents.models import Fallback
from stepwell.testing import ScriptedModel, ScriptedServer
from tests.agents.budgets.billing import Bill, failure_of
from tests.agents.budgets.strict_provider import StrictProvider
from tests.support.waiting import until

HOUR = 3600


async def test_a_call_that_waits_holds_no_slot_attempt_or_budget(make_app, sql):
    app, bill = make_app(queues={"agents": 1}), Bill()
    model = RateLimited(bill.model(), requests=Rate(1, per=HOUR))
    limited = Agent(app, "limited", model=model, budget=Budget(tokens=9000))
    free = Agent(app, "free", model=Bill().model())
    async with app.running():
        await (await limited.start("go")).result(timeout=30)
        waiting = await limited.start("go")
        await until(lambda: sql.states().get("scheduled"))
        await (await free.start("go")).result(timeout=30)
    assert sql("select attempt, errors from jobs where state = 'scheduled'") == [(0, [])]
    assert (len(bill.usages), (await waiting.spent()).tokens) == (1, 0)


async def test_tokens_are_taken_at_their_bound_and_corrected(app, sql):
    bill = Bill(90)
    model = RateLimited(bill.model(max_tokens=500), tokens=Rate(800, per=HOUR))
    agent = Agent(app, "shop", model=model)
    async with app.running():
        for _ in range(3):  # Each needs room for 572, and uses 100.
            await (await agent.start("go")).result(timeout=30)
        await agent.start("go")
        await until(lambda: sql.states().get("scheduled"))
    assert bill.tokens == 300


async def test_tokens_that_were_only_reserved_are_not_waited_for_a_whole_period(app, sql):
    model = RateLimited(Bill().model(max_tokens=500), tokens=Rate(500, per=HOUR))
    agent = Agent(app, "shop", model=model)
    async with app.running():
        for _ in range(2):
            await agent.start("go")
        await until(lambda: sql.states().get("scheduled"))
    assert sql.value("select extract(epoch from max(run_at) - now()) from jobs") < HOUR / 10


async def test_a_call_that_the_budget_refuses_gives_its_rates_back(app):
    agent = Agent(app, "shop", model=RateLimited(Bill().model(), requests=Rate(1, per=HOUR)))
    async with app.running():
        await failure_of(await agent.start("go", budget=Budget(turns=0)))
        assert (await (await agent.start("go")).result(timeout=30)).turns == 1


async def test_a_budget_of_time_bounds_the_wait(app):
    agent = Agent(app, "shop", model=RateLimited(Bill().model(), requests=Rate(1, per=HOUR)))
    async with app.running():
        await (await agent.start("go")).result(timeout=30)
        run = await agent.start("go", budget=Budget(time=0.5))
        assert (await failure_of(run)).reason == "budget"


async def test_a_fallback_answers_while_the_first_model_has_no_room(app):
    first, second = Bill(), Bill()
    limited = RateLimited(first.model(), requests=Rate(1, per=HOUR))
    agent = Agent(app, "shop", model=Fallback(limited, second.model(name="second")))
    async with app.running():
        for _ in range(3):
            await (await agent.start("go")).result(timeout=30)
    assert (len(first.usages), len(second.usages)) == (1, 2)


async def test_a_step_that_needs_more_calls_than_a_period_allows_still_ends(app, sql):
    bill = Bill()
    agent = Agent(app, "shop", model=RateLimited(bill.model(), requests=Rate(1, per=0.2)))

    @agent.step(on="message")
    async def thrice(ctx: Context):
        for _ in range(3):
            await ctx.complete([Message.user("hi")])
        return Finish("ok")

    async with app.running():
        await (await agent.start("go")).result(timeout=30)
    assert len(bill.usages) == 3
    assert sql.value("select extract(epoch from finished_at - started_at) from runs") > 0.4


@pytest.mark.slow
async def test_a_request_that_is_late_to_leave_does_not_crowd_the_next_period(app):
    provider, calls = StrictProvider(requests=1), []

    class SlowToSendItsFirst:
        async def complete(self, messages, request):
            calls.append(request)
            if len(calls) == 1:
                await until(lambda: provider.accepted)
            return await chat.complete(messages, request)

    with ScriptedServer(provider.script) as server:
        chat = OpenAIChat("scripted", base_url=server.base_url)
        agent = Agent(app, "shop", model=RateLimited(SlowToSendItsFirst(), requests=Rate(1)))
        async with app.running():
            for run in [await agent.start("go", budget=Budget(turns=1)) for _ in range(2)]:
                await run.result(timeout=30)
    assert (len(provider.accepted), provider.refused) == (2, 0)


@pytest.mark.slow
async def test_a_wait_for_the_budgets_lock_does_not_crowd_the_next_period(app, sql):
    provider = StrictProvider(requests=1)
    agent = Agent(app, "shop", model=RateLimited(ScriptedModel(provider.script), requests=Rate(1)))
    async with app.running():
        with sql.connect() as other, other.transaction():
            other.execute("lock table reservations")
            late = await agent.start("go", budget=Budget())
            await until(lambda: sql.value("select count(*) from tallies"))
            await (await agent.start("go")).result(timeout=30)
        await late.result(timeout=30)
    assert (len(provider.accepted), provider.refused) == (2, 0)


async def test_a_request_that_is_sent_again_counts_again(app, sql):
    def drop(messages):
        raise ConnectionError

    with ScriptedServer(drop) as server:
        chat = OpenAIChat("scripted", base_url=server.base_url)
        agent = Agent(app, "shop", model=RateLimited(chat, requests=Rate(2, per=HOUR)))
        async with app.running():
            await agent.start("go")
            await until(lambda: sql.value("select max(run_at) > now() + '1 minute' from jobs"))
    assert len(server.requests) == 2


async def test_a_request_that_never_left_gives_its_rates_back(app):
    errors = [ModelError("no connection", retryable=True, retry_after=0.01, sent=False)]

    def script(messages):
        if errors:
            raise errors.pop()
        return "ok"

    model = RateLimited(ScriptedModel(script), requests=Rate(1, per=HOUR))
    agent = Agent(app, "shop", model=model)
    async with app.running():
        assert (await (await agent.start("go")).result(timeout=30)).output == "ok"


def test_a_long_backlog_looks_again_in_order_and_a_little_at_a_time():
    timetable = Timetable()
    pauses = [timetable.book(HOUR) for _ in range(5000)]
    assert (pauses[0], timetable.book(1)) == (HOUR, 1)
    assert all(later > earlier for earlier, later in zip(pauses, pauses[150:], strict=False))
    assert max(pauses) <= HOUR + 100


def test_wrong_settings_are_refused():
    model, rate = Bill().model(), Rate(1)
    with pytest.raises(ConfigError, match="needs requests= or tokens="):
        RateLimited(model, requests=500)
    with pytest.raises(ConfigError, match="takes a model"):
        RateLimited(None, requests=rate)
