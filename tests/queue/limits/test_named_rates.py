import asyncio
import time
from datetime import timedelta

import pytest

from stepwell.errors import InvalidInput
from stepwell.queue.limits import rates
from stepwell.queue.limits.rates import Cost, Rate

HOURLY = Rate(100, per=timedelta(hours=1))


def tokens(weight, rate=HOURLY):
    return Cost("tokens", rate, weight)


async def test_costs_are_taken_together_or_not_at_all_and_can_be_corrected(app):
    take, request = app.rates.take, Cost("requests", Rate(3, per=60))
    first = await take(request, tokens(80))
    refused = await take(request, tokens(30))
    assert first.wait == 0
    assert 3500 < refused.wait <= 3600
    with pytest.raises(InvalidInput, match="nothing was taken"):
        await refused.correct("tokens", 1)

    await first.correct("tokens", 10)
    await first.correct("tokens", 20)
    assert (await take(tokens(81))).wait > 0
    assert (await take(request, tokens(79))).wait == 0
    assert (await take(request, tokens(1))).wait == 0
    assert 0 < (await take(request, tokens(0))).wait <= 60


async def test_simultaneous_takers_get_exactly_the_amount(make_app):
    takes = [make_app().rates.take for _ in range(3)]
    both = [tokens(7), Cost("other", HOURLY)]
    grants = await asyncio.gather(
        *(take(*both[::order]) for take in takes for order in (1, -1) * 8)
    )
    assert sum(grant.wait == 0 for grant in grants) == 14


@pytest.mark.slow
def test_the_wait_is_enough_and_a_late_refund_frees_nothing(app):
    take, rate = app.rates.take_sync, Rate(10, per=2)
    heavy = take(tokens(500, rate))
    assert heavy.wait == 0
    time.sleep(take(tokens(10, rate)).wait)
    assert take(tokens(10, rate)).wait == 0
    heavy.correct_sync("tokens", 0)
    assert take(tokens(1, rate)).wait > 0


@pytest.mark.usefixtures("old_snapshot")
@pytest.mark.slow
def test_a_rate_does_not_slow_down_under_an_old_snapshot(sql, hand):
    cost = tokens(1, Rate(10**9, per=3600))
    sql("vacuum analyze tallies")
    hand.run(rates.take([cost]))
    sql("select take_rates(%s) from generate_series(1, 10000)", rates.take([cost]).params["costs"])
    assert hand.run(rates.take([cost]))[1] == 0
    assert hand.buffers < 30
    assert sql.value("select count(*) from tallies") == 1


def test_rates_are_checked_and_read_back_as_they_are_written(app):
    assert Rate.parse("100/m") == Rate.parse(str(Rate(100, per=60))) == Rate(100, per=60)
    assert str(Rate.parse("5/0.25s")) == "5/0.25s"
    take = app.rates.take_sync
    for refused in (
        lambda: Rate(0),
        lambda: Rate(1, per=0),
        lambda: Rate(1, per=1e-9),
        lambda: Rate.parse("100 a minute"),
        lambda: tokens(-1),
        lambda: Cost("tokens", 100),
        take,
        lambda: take(tokens(1), tokens(2)),
        lambda: take(tokens(1)).correct_sync("tokns", 1),
    ):
        with pytest.raises(InvalidInput):
            refused()
