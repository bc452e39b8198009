from dataclasses import replace
from decimal import Decimal

import pytest

from stepwell import InvalidInput
from stepwell.agents import Agent, Anthropic, Budget, OpenAIResponses, Price, Spending, Usage
from stepwell.agents.budgets.prices import at_worst, tariff_for
from stepwell.agents.models import Identity
from stepwell.agents.models.http.token_counts import read_usage
from tests.agents.budgets.billing import failure_of
from tests.agents.models.canned import CannedServer, document

MILLION = 10**6
WRITTEN = Usage(100_000, cache_write_tokens=100_000)
FOR_AN_HOUR = replace(WRITTEN, cache_write_1h_tokens=100_000)
SONNET = Identity("anthropic", "claude-sonnet-4-5")
SOL = Identity("openai", "gpt-6-sol")


@pytest.mark.parametrize(
    ("rates", "usage", "dollars"),
    [
        ({}, WRITTEN, "0.375"),
        ({}, FOR_AN_HOUR, "0.6"),
        ({"cache_write": 3.75}, FOR_AN_HOUR, "0.6"),
        ({"cache_write": 7}, FOR_AN_HOUR, "0.7"),
        ({"cache_write": 4, "cache_write_1h": 5}, WRITTEN + FOR_AN_HOUR, "0.9"),
        ({"web_search": 0.025}, Usage(web_searches=2), "0.05"),
        ({}, Usage(0, 1000, reasoning_tokens=600, unlisted_tokens=1000), "0.03"),
    ],
)
def test_a_price_charges_each_kind_of_usage_at_its_own_rate(rates, usage, dollars):
    assert Price(input=3, output=15, **rates).of(usage) == Decimal(dollars)


@pytest.mark.parametrize("name", ["input", "cache_write_1h", "web_search"])
def test_a_wrong_rate_is_refused(name):
    with pytest.raises(InvalidInput, match=f"a price's {name}"):
        Price(**{"input": 1, "output": 1, name: -1})


@pytest.mark.parametrize(
    ("model", "usage", "dollars"),
    [
        (SONNET, WRITTEN, "0.375"),
        (SONNET, FOR_AN_HOUR, "0.6"),
        (SONNET, Usage(1000, web_searches=3), "0.033"),
        (SOL, Usage(MILLION, 1000), "4.015"),
        (SOL, Usage(1000, 1000, reasoning_tokens=500, tier="priority"), "0.024"),
        (SOL, FOR_AN_HOUR, "0.25"),
    ],
)
async def test_the_list_charges_each_kind_of_usage_at_its_own_rate(model, usage, dollars):
    assert (await tariff_for(model, None, None))(usage) == Decimal(dollars)


@pytest.mark.parametrize(
    ("asked", "answered", "key"),
    [
        ("claude-sonnet-4-5-20250929", None, "claude-sonnet-4-5"),
        ("gpt-4o", None, "gpt-4o-2024-08-06"),
        ("mistral-large-latest", None, "mistral-large"),
        ("gpt-4o", None, "openai:gpt-4o"),
        ("llama3:8b", None, "llama3:8b"),
        ("my-deployment", "gpt-4o-2024-08-06", "gpt-4o"),
    ],
)
async def test_a_price_is_found_under_another_spelling_of_its_model(asked, answered, key):
    tariff = await tariff_for(Identity("openai", asked), answered, {key: Price(input=77, output=0)})
    assert tariff(Usage(MILLION)) == 77


@pytest.mark.parametrize("key", ["small-mini", "small-2025-02-02", "sma"])
async def test_the_price_of_another_model_is_not_taken(key):
    prices = {key: Price(input=1, output=1)}
    assert await tariff_for(Identity("custom", "small-2025-01-01"), None, prices) is None


async def test_the_price_of_the_model_that_answered_comes_first():
    prices = {"router": Price(input=1, output=1), "big": Price(input=50, output=1)}
    assert (await tariff_for(Identity("openai", "router"), "big", prices))(Usage(MILLION)) == 50


@pytest.mark.parametrize(
    "details",
    [
        {
            "cache_creation_tokens": 90,
            "cache_creation_token_details": {"ephemeral_1h_input_tokens": 60},
        },
        {"cache_write_tokens": 90, "cache_write_tokens_details": {"ttl_12h_tokens": 60}},
    ],
)
def test_long_lived_cache_writes_are_read_from_openais_formats(details):
    usage = read_usage({"prompt_tokens": 100, "prompt_tokens_details": details})
    assert usage == Usage(100, cache_write_tokens=90, cache_write_1h_tokens=60)


@pytest.mark.parametrize(
    ("price", "dollars"),
    [
        (None, "0.5"),
        (Price(input=1, output=1), "0.25"),
        (Price(input=1, output=1, cache_write_1h=3), "0.3"),
    ],
)
async def test_a_cache_of_12_hours_is_priced_and_bounded(price, dollars):
    extra = {"prompt_cache_options": {"ttl": "12h"}}
    model = OpenAIResponses(SOL.name, base_url="http://127.0.0.1:1", extra=extra).identity
    tariff = await tariff_for(model, None, price and {SOL.name: price})
    assert tariff(FOR_AN_HOUR) == at_worst(tariff, model, 100_000).input == Decimal(dollars)


async def test_the_list_prices_the_model_that_a_router_chose():
    tariff = await tariff_for(Identity("openai", "gpt-4o-mini"), "gpt-6-sol", None)
    assert tariff(Usage(1000)) == Decimal("0.002")


@pytest.mark.parametrize(
    ("model", "for_input", "per_million_out"),
    [
        (SONNET, "0.6", 15),
        (replace(SONNET, may_cache_for_an_hour=False), "0.375", 15),
        (replace(SOL, tier="priority"), "0.5", 20),
        (replace(SOL, tier="flex"), "0.25", 10),
    ],
)
async def test_the_bound_covers_the_dearest_rate(model, for_input, per_million_out):
    worst = at_worst(await tariff_for(model, None, None), model, 100_000)
    assert (worst.input, worst.per_output * MILLION) == (Decimal(for_input), per_million_out)


def claude_says(stop, **usage):
    content = [{"type": "text", "text": "So."}]
    return document({"content": content, "stop_reason": stop, "usage": usage})


async def test_a_run_pays_for_a_cache_that_is_kept_for_an_hour(app):
    written = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 1000}
    async with CannedServer() as server:
        server.answers = [
            claude_says("end_turn", cache_creation_input_tokens=1000, cache_creation=written)
        ]
        model = Anthropic(SONNET.name, base_url=server.url, cache="1h")
        agent = Agent(app, "shop", model=model, budget=Budget(dollars=1))
        async with app.running():
            run = await agent.start("go")
            await run.result(timeout=30)
    assert (await run.spent()).dollars == Decimal("0.006")


async def test_each_request_of_a_paused_reply_is_reserved_and_priced_by_itself(app):
    paused, ended = (claude_says(s, input_tokens=150_000) for s in ("pause_turn", "end_turn"))
    async with CannedServer() as server:
        agent = Agent(app, "shop", model=Anthropic(SONNET.name, base_url=server.url))
        async with app.running():
            server.answers = [paused, ended]
            run = await agent.start("go", budget=Budget(dollars=5))
            await run.result(timeout=30)
            # Together they would pass the length at which the list's prices double.
            assert await run.spent() == Spending(300_000, Decimal("0.9"), 1)

            server.answers = [paused]
            failure = await failure_of(await agent.start("go", budget=Budget(tokens=300_000)))
    assert (failure.reason, failure.usage.total_tokens) == ("budget", 300_000)
    assert len(server.bodies) == 4
