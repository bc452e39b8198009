"""A budget lets a reply be as long as it can afford."""

import asyncio
from dataclasses import replace

import pytest

from stepwell import Rate
from stepwell.agents import (
    Agent,
    Anthropic,
    Budget,
    Context,
    Fallback,
    Finish,
    Message,
    ModelError,
    OpenAIChat,
    OpenAIResponses,
    RateLimited,
    Reply,
    Request,
    RunFailed,
    Usage,
)
from stepwell.agents.budgets.output_limit import OutputLimit, names_too_high_a_limit
from stepwell.agents.context_window.prompt_size import PromptSize
from stepwell.agents.models import Identity
from stepwell.testing import ScriptedModel, ScriptedServer
from tests.agents.budgets.billing import BOUND_OF_GO, Bill
from tests.agents.budgets.test_sub_agents import delegating


def recording(script, **settings):
    limits = []

    def record(messages, request):
        limits.append(request.max_tokens)
        return script(messages, request)

    return ScriptedModel(record, **settings), limits


async def finished(app, model, tokens):
    agent = Agent(app, "shop", model=model)
    async with app.running():
        run = await agent.start("go", budget=Budget(tokens=tokens))
        return await run.result(timeout=30), await run.spent()


@pytest.mark.parametrize(
    ("settings", "tokens", "limit"),
    [
        ({}, 1_000_000, None),
        ({"name": "gpt-4o"}, 20_000, None),
        ({"max_tokens": 64_000}, 70_000, None),
        ({}, 100_000, (100_000 - BOUND_OF_GO) * 3 // 4),
        ({}, 20_000, 20_000 - BOUND_OF_GO),
        ({"max_tokens": 64_000}, 20_000, 20_000 - BOUND_OF_GO),
    ],
)
async def test_a_request_is_limited_only_if_the_budget_needs_it(app, settings, tokens, limit):
    model, limits = recording(Bill(6000).script, **settings)
    await finished(app, model, tokens)
    assert limits == [limit]


@pytest.mark.slow
async def test_a_call_that_needs_more_than_its_share_is_made_again(app):
    long, short, has_its_share = Bill(9000), Bill(10), asyncio.Event()

    async def script(messages, request):
        if messages[0].text == "long":
            has_its_share.set()
            return long.script(messages, request)
        await has_its_share.wait()  # Or the long call might come last, and get all that is left.
        return short.script(messages, request)

    agent = Agent(app, "shop", model=ScriptedModel(script), budget=Budget(tokens=20_000))

    @agent.step(on="message")
    async def fan_out(ctx: Context):
        await asyncio.gather(*(ctx.complete([Message.user(each)]) for each in ("long", *"abc")))
        return Finish("ok")

    async with app.running():
        run = await agent.start("go")
        result = await run.result(timeout=30)
    assert [usage.output_tokens for usage in long.usages][1:] == [9000]
    assert result.usage.total_tokens == (await run.spent()).tokens == long.tokens + short.tokens


async def test_a_limit_that_the_model_refuses_is_left_out_from_then_on(app):
    def script(messages, request):
        if (asked := request.max_tokens or 0) > 16_384:
            said = f"max_tokens is too large: {asked}. This model supports at most 16384"
            raise ModelError(said, status=400)
        return Reply("ok", usage=Usage(5, 5))

    model, limits = recording(script, name="short-winded")
    agent = Agent(app, "shop", model=model, budget=Budget(tokens=30_000))
    async with app.running():
        for _ in range(2):
            run = await agent.start("go")
            await run.result(timeout=30)
            assert (await run.spent()).tokens == 10
    assert limits == [30_000 - BOUND_OF_GO, None, None]


def refusing(above, wants, error):
    bill = Bill(wants)

    def script(messages, request):
        if (request.max_tokens or 0) > above:
            raise error
        return bill.script(messages, request)

    return (*recording(script), bill)


@pytest.mark.parametrize(
    ("error", "wants", "then"),
    [
        (ModelError("exceeds the model limit of 10000", status=400), 7000, [10_000]),
        pytest.param(ModelError("no", status=422), 100, [4096], marks=pytest.mark.slow),
        pytest.param(
            ModelError("no", status=400), 7000, [4096, 25_822, None], marks=pytest.mark.slow
        ),
        pytest.param(
            ModelError("no", status=429, code="request_too_large"),
            7000,
            [14_964, 7482],
            marks=pytest.mark.slow,
        ),
    ],
)
async def test_a_limit_that_is_refused_in_any_words_does_not_fail_the_run(app, error, wants, then):
    model, limits, bill = refusing(10_000, wants, error)
    result, spent = await finished(app, model, 30_000)
    assert limits == [30_000 - BOUND_OF_GO, *then]
    assert (len(result.output), spent.tokens) == (wants, bill.tokens)


async def test_a_refusal_of_unknown_cause_never_lifts_the_limit(app):
    model, limits, _ = refusing(0, 50_000, ModelError("no such field", status=400))
    with pytest.raises(RunFailed, match="no such field"):
        await finished(app, model, 30_000)
    assert limits == [30_000 - BOUND_OF_GO, 4096]


@pytest.mark.parametrize(
    ("kind", "extra", "sent"),
    [
        (OpenAIChat, {"max_tokens": None}, {"max_tokens": 5000}),
        (OpenAIChat, {"max_tokens": -1}, {"max_tokens": 5000}),
        (OpenAIChat, {"max_completion_tokens": 9000}, {"max_completion_tokens": 5000}),
        (OpenAIResponses, {"max_output_tokens": None}, {"max_output_tokens": 5000}),
        (OpenAIResponses, {"max_tokens": 9000}, {"max_tokens": 5000, "max_output_tokens": 5000}),
        (Anthropic, {"max_tokens": "9000"}, {"max_tokens": 5000}),
    ],
)
def test_extra_fields_cannot_lift_the_limit_of_a_request(kind, extra, sent):
    model = kind("m", base_url="http://127.0.0.1:1", extra=extra)
    body = model.body([Message.user("go")], Request(max_tokens=5000))
    assert {name: value for name, value in body.items() if name.startswith("max_")} == sent


def test_a_budget_does_not_rely_on_a_limit_that_extra_removes():
    model = Anthropic("m", base_url="http://127.0.0.1:1", max_tokens=9, extra={"max_tokens": None})
    assert "max_tokens" not in model.body([Message.user("go")], Request())
    assert OutputLimit(model.identity, Request()).wanted.most == 128_000


@pytest.mark.parametrize(("limit", "thinking"), [(20_000, 10_000), (5000, 2500), (1500, None)])
def test_thinking_from_extra_leaves_room_for_an_answer(limit, thinking):
    extra = {"thinking": {"type": "enabled", "budget_tokens": 10_000}}
    model = Anthropic("claude-sonnet-4-5", base_url="http://127.0.0.1:1", extra=extra)
    body = model.body([Message.user("go")], Request(max_tokens=limit))
    assert body.get("thinking") == (thinking and {"type": "enabled", "budget_tokens": thinking})


@pytest.mark.parametrize(
    ("said", "is_too_high"),
    [
        ("`max_tokens` must be less than or equal to `8192`", True),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", True),
        ("Invalid 'max_output_tokens': integer above maximum value", True),
        (
            "maximum context length is 8192 (9 in the messages, 30000 in the completion)",
            True,
        ),
        ("maximum context length is 8192 tokens. Your messages resulted in 9000 tokens", False),
        ("Unsupported parameter: 'max_tokens' is not supported with this model", False),
        ("Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16", False),
    ],
)
def test_which_refusals_show_that_a_model_cannot_write_as_much(said, is_too_high):
    assert names_too_high_a_limit(ModelError(said, status=400), 30_000) is is_too_high


@pytest.mark.slow
@pytest.mark.parametrize(("tokens", "status"), [(20_000, 500), (100_000, None)])
async def test_a_call_that_is_lost_does_not_take_the_whole_budget(app, tokens, status):
    errors = [ModelError("lost", retryable=True, retry_after=0.01, status=status)]

    def script(messages):
        if errors:
            raise errors.pop()
        return "ok"

    result, spent = await finished(app, ScriptedModel(script), tokens)
    assert (result.output, spent.turns) == ("ok", 2)


@pytest.mark.slow
async def test_a_stream_that_breaks_is_charged_what_can_have_been_written(app):
    def script(messages):
        yield "It"
        if len(server.requests) == 1:
            raise ConnectionError

    with ScriptedServer(script) as server:
        model = OpenAIResponses("scripted", base_url=server.base_url, stream=True)
        result, spent = await finished(app, model, 30_000)
    assert (result.output, spent.turns) == ("It", 2)


async def test_a_reply_with_no_usage_does_not_take_the_whole_budget(app):
    class Silent:
        async def complete(self, messages, request):
            return Reply("ok")

    _, spent = await finished(app, Silent(), 20_000)
    assert 4096 < spent.tokens < 4500


def meeting(count):
    """A model that answers only once it has `count` calls at the same time."""
    barrier, bill = asyncio.Barrier(count), Bill(6000)

    async def script(messages, request):
        await barrier.wait()
        return replace(bill.script(messages, request), text="ok")

    return ScriptedModel(script), bill


async def test_sub_agents_share_a_budget_at_the_same_time(app):
    model, bill = meeting(6)
    lead = delegating(app, "lead", Agent(app, "clerk", model=model), times=6)
    async with app.running():
        await (await lead.start("go", budget=Budget(tokens=42_000))).result(timeout=30)
    assert [usage.output_tokens for usage in bill.usages] == [6000] * 6


async def test_the_calls_of_one_step_share_a_budget_at_the_same_time(app):
    model, bill = meeting(4)
    agent = Agent(app, "shop", model=model, budget=Budget(tokens=28_000))

    @agent.step(on="message")
    async def fan_out(ctx: Context):
        await asyncio.gather(*(ctx.complete([Message.user("hi")]) for _ in range(4)))
        return Finish("ok")

    async with app.running():
        await (await agent.start("go")).result(timeout=30)
    assert [usage.output_tokens for usage in bill.usages] == [6000] * 4


async def test_a_rate_neither_lowers_nor_counts_a_budgets_limit(app):
    bill = Bill(7000)
    with ScriptedServer(bill.script) as server:
        model = OpenAIResponses("unhurried", base_url=server.base_url)
        limited = RateLimited(model, tokens=Rate(30_000, per=3600))
        agent = Agent(app, "shop", model=limited, budget=Budget(tokens=100_000))
        async with app.running():
            for _ in range(2):
                await (await agent.start("go")).result(timeout=30)
    assert [usage.output_tokens for usage in bill.usages] == [7000, 7000]


async def test_a_rate_expects_replies_as_long_as_the_recent_ones():
    first, spare = Bill(20_000), Bill()
    limited = RateLimited(first.model(name="long-winded"), tokens=Rate(30_000, per=3600))
    for _ in range(2):
        await Fallback(limited, spare.model()).complete([Message.user("go")])
    assert (len(first.usages), len(spare.usages)) == (1, 1)


def test_a_record_for_a_summary_is_bounded_by_what_the_same_model_reported():
    question, request = Message.user("word " * 2000), Request()
    marks = {"prompt": PromptSize([question], request).checksum, "model": "a", "tokens": [2000, 5]}
    size = PromptSize([question, Message("assistant", "ok", marks=marks)], request)
    summary = PromptSize([size.retold(question.text)], Request("Summarise."))
    assert 2005 < summary.at_most(Identity("", "a")) < 2200
    assert summary.at_most(Identity("", "b")) > 10_000
