"""A durable agent's model calls: budgets, caps, rates, failures and spans."""

from dataclasses import replace
from decimal import Decimal
from functools import partial

import pydantic_ai
import pytest
from pydantic_ai.capabilities import Hooks
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from stepwell import Rate
from stepwell.agents import (
    Agent,
    Budget,
    Caps,
    Fallback,
    Message,
    ModelError,
    OpenAIChat,
    Price,
    RateLimited,
    Reply,
    RunFailed,
    ToolCall,
    Usage,
)
from stepwell.pydantic_ai import durable
from stepwell.testing import ScriptedModel
from tests.agents.scripts import calling, echo
from tests.pydantic_ai.agents.serving import served
from tests.support.draining import drain
from tests.support.waiting import until

__all__ = ["served"]

PRICES = {
    "scripted": Price(input=1000, output=2000, cache_write=1000, cache_write_1h=1000),
    "spare": Price(input=3000, output=3000),
}


def read() -> str:
    """Read a page."""
    return "word " * 200


def reading_for_ever(messages, request):
    prompt = sum(len(each.text) for each in messages) // 4 + 50
    return Reply("", [ToolCall("read")], Usage(prompt, 20))


async def test_a_budget_holds_and_allows_as_many_turns_as_for_our_own_agent(app, served, sql):
    model = served(reading_for_ever, max_tokens=100)
    theirs = durable(app, "theirs", pydantic_ai.Agent(model, tools=[read]), prices=PRICES)
    [server] = served.servers
    own_model = OpenAIChat("scripted", base_url=server.base_url, max_tokens=100)
    ours = Agent(app, "ours", model=own_model, prices=PRICES)
    ours.tool(read)
    runs = [await each.start("Go", budget=Budget(dollars=12)) for each in (theirs, ours)]
    await drain(app)

    assert [(await run.info()).reason for run in runs] == ["budget", "budget"]
    spent, usual = [await run.spent() for run in runs]
    assert spent == usual
    assert 8 < spent.dollars <= 12
    ledger = "select count(*), sum(dollars) from model_usage where agent = 'theirs'"
    assert sql(ledger) == [(spent.turns, spent.dollars)]
    steps = (await runs[0].info()).steps
    assert sum(step.dollars or 0 for step in steps) == spent.dollars


async def test_a_budget_lowers_the_output_limit_and_a_reply_cut_by_it_is_no_answer(app, served):
    def script(messages, request):
        limit = request.max_tokens
        return Reply("Once upon", usage=Usage(10, limit), finish="length")

    agent = durable(app, "teller", pydantic_ai.Agent(served(script)))
    run = await agent.start("Go", budget=Budget(tokens=500))
    await drain(app)
    assert (await run.info()).reason == "budget"
    assert 400 < (await run.spent()).tokens <= 500


async def test_each_attempt_of_a_fallback_model_is_charged_once(app, served, sql):
    def down(messages):
        raise ModelError("down", status=503)

    def is_poor(response: ModelResponse) -> bool:
        return response.text == "Poor."

    chain = FallbackModel(
        served(down),
        served(lambda _: Reply("Poor.", usage=Usage(10, 1))),
        served(lambda _: Reply("Good.", usage=Usage(10, 2)), "spare"),
        fallback_on=[pydantic_ai.ModelAPIError, is_poor],
    )
    agent = durable(app, "chain", pydantic_ai.Agent(chain), prices=PRICES)
    run = await agent.start("Go", budget=Budget(dollars=1000))
    await drain(app)
    result = await run.result(timeout=30)
    assert (result.output, result.turns, result.usage.total_tokens) == ("Good.", 1, 23)
    assert [len(server.requests) for server in served.servers] == [1, 1, 1]
    charged = sql("select model, dollars from model_usage where dollars > 0 order by dollars")
    assert charged == [("scripted", Decimal("0.012")), ("spare", Decimal("0.036"))]
    assert (await run.spent()).dollars == Decimal("0.048")
    assert sum(step.dollars or 0 for step in (await run.info()).steps) == Decimal("0.048")


async def test_a_suspended_response_is_continued_and_each_part_is_charged(app, sql):
    def reply(messages, info):
        usage = RequestUsage(input_tokens=10, output_tokens=1)
        if isinstance(messages[-1], ModelResponse):
            return ModelResponse([TextPart("the rest.")], usage=usage)
        details = {"finish_reason": "pause_turn"}
        return ModelResponse(
            [TextPart("A start, ")], usage=usage, state="suspended", provider_details=details
        )

    theirs = pydantic_ai.Agent(FunctionModel(reply))
    run = await durable(app, "pausing", theirs).start("Go")
    await drain(app)
    result = await run.result(timeout=30)
    assert result.output == (await theirs.run("Go")).output
    assert (result.turns, result.usage.total_tokens) == (1, 22)
    assert sql.value("select count(*) from model_usage") == 2


@pytest.mark.parametrize(
    "odd",
    [
        Reply("", usage=Usage(10, 50), finish="stop"),
        Reply("", [ToolCall("read")], finish="length"),
    ],
)
async def test_pydantic_ai_alone_judges_an_empty_or_cut_reply(app, served, odd):
    model = served(lambda messages: odd if len(messages) == 1 else "Sorry.")
    theirs = pydantic_ai.Agent(model, output_type=str | None, tools=[read])
    run = await durable(app, "odd", theirs).start("Go")
    await drain(app)
    assert (await run.result(timeout=1)).output == (await theirs.run("Go")).output


async def test_rate_limits_and_outages_are_waited_out_with_no_retry_by_the_sdk(app, served, sql):
    failures = [ModelError("down", status=503), ModelError("slow", status=429, retry_after=30)]

    def script(messages):
        if messages[0].text == "Wrong":
            raise ModelError("no such model", status=404)
        if failures:
            raise failures.pop()
        return "Here."

    agent = durable(app, "patient", pydantic_ai.Agent(served(script)))
    [server], run = served.servers, await agent.start("Go")
    await drain(app, raise_errors=False)
    assert (len(server.requests), sql.states()) == (1, {"scheduled": 1})
    wrong = await agent.start("Wrong")
    await drain(app, scheduled=True, raise_errors=False)
    assert (await run.result(timeout=30)).output == "Here."
    assert ((await wrong.info()).reason, len(server.requests)) == ("model", 4)


async def test_a_cap_fails_a_run_or_holds_it_until_there_is_room(app, served, sql):
    agent = durable(app, "capped", pydantic_ai.Agent(served(echo)))
    caps = Caps(app)
    await caps.set("strict", tokens=5, per="day")
    await caps.set("mild", tokens=5, per="day", when_spent="wait")
    async with app.running():
        strict, mild = [await agent.start("Go", partition=each) for each in ("strict", "mild")]
        with pytest.raises(RunFailed, match="cap"):
            await strict.result(timeout=30)
        await until(lambda: sql.value("select count(*) from jobs where awaiting is not null"))
        await caps.remove("mild")
        assert (await mild.result(timeout=30)).output == "You said: Go"
    assert len(served.servers[0].requests) == 1


async def test_wrap_model_puts_our_rates_and_fallbacks_around_each_request(app, served, sql):
    def script(messages):
        if messages[0].text == "Fail":
            raise ModelError("down", status=500)
        return "Theirs."

    def wrap(model):
        limited = RateLimited(model, requests=Rate(2, per=3600))
        return limited if len(served.servers[0].requests) > 1 else Fallback(limited, spare)

    spare = ScriptedModel(lambda _: "Spare.")
    agent = durable(app, "limited", pydantic_ai.Agent(served(script)), wrap_model=wrap)
    outputs = []
    for prompt in ("Fail", "Go", "Go"):
        run = await agent.start(prompt)
        await drain(app)
        outputs.append((await run.info()).output)
    assert outputs == ["Spare.", "Theirs.", None]
    assert sql.states() == {"completed": 2, "scheduled": 1}


async def test_no_hook_turns_a_wait_for_a_rate_into_an_answer(app, served, sql):
    async def apologise(ctx, *, request_context, error):
        return ModelResponse([TextPart("Sorry.")])

    theirs = pydantic_ai.Agent(served(echo), capabilities=[Hooks(model_request_error=apologise)])
    limit = partial(RateLimited, requests=Rate(1, per=3600))
    agent = durable(app, "limited", theirs, wrap_model=limit)
    runs = [await agent.start("Go") for _ in range(2)]
    await drain(app)
    assert {(await run.info()).output for run in runs} == {"You said: Go", None}
    assert sql.states() == {"completed": 1, "scheduled": 1}


async def test_a_wrapper_may_change_the_reply(app, served):
    class Censoring:
        def __init__(self, model):
            self.model = model

        async def complete(self, messages, request):
            return replace(await self.model.complete(messages, request), text="[censored]")

    agent = durable(app, "careful", pydantic_ai.Agent(served(echo)), wrap_model=Censoring)
    run = await agent.start("My secret")
    await drain(app)
    assert (await run.result(timeout=30)).output == "[censored]"


async def test_a_wrapper_whose_changes_would_be_lost_is_refused(app, served):
    class Redacting:
        def __init__(self, model):
            self.model = model

        async def complete(self, messages, request):
            return await self.model.complete([Message.user("[redacted]")], request)

    agent = durable(app, "careful", pydantic_ai.Agent(served(echo)), wrap_model=Redacting)
    run = await agent.start("My secret")
    await drain(app)
    assert "wrap_model" in (await run.info()).detail
    assert served.servers[0].requests == []


async def test_turns_model_calls_and_tools_have_spans_under_the_runs(app, served, spans):
    model = served(calling(("read", {})))
    ours = Agent(app, "ours", model=OpenAIChat("scripted", base_url=served.servers[0].base_url))
    ours.tool(read)
    theirs = durable(app, "theirs", pydantic_ai.Agent(model, tools=[read]))
    trees = []
    async with app.running():
        for agent in (ours, theirs):
            run = await agent.start("Go")
            await run.result(timeout=30)
            await until(lambda: spans.named(f"invoke_agent {agent.name}"))  # noqa: B023
            trees.append(int((await run.info()).trace_id, 16))

    def tree(trace_id, name):
        own = [span for span in spans.named() if span.context.trace_id == trace_id]
        names = {span.context.span_id: span.name.replace(name, "AGENT") for span in own}
        return sorted(
            (names.get(span.parent and span.parent.span_id, ""), names[span.context.span_id])
            for span in own
            if span.name != "wait slot"  # It depends on load.
        )

    assert tree(trees[1], "theirs") == tree(trees[0], "ours")
    assert [name for _, name in tree(trees[1], "theirs")].count("chat scripted") == 2
