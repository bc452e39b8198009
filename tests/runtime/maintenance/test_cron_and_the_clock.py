"""Which ticks fire when the clock jumps, for entries in code and schedules set at run time."""

import random

import pytest

from stepwell import NewJob
from stepwell.runtime.maintenance import clock_watch
from tests.runtime.maintenance.ticker import clock, ticker

__all__ = ["clock", "ticker"]


@pytest.fixture(params=["in code", "at run time"])
def declare(request, app, ticker, caplog):
    def declare(expression, **options):
        if request.param == "in code":
            app.cron(expression, NewJob.named("tick"), **options)
        else:
            app.schedules.set_sync("tick", expression, NewJob.named("tick"), **options)

    yield declare
    assert caplog.get_records("call") == []


async def test_after_a_day_ahead_it_goes_on_from_the_right_time(declare, ticker):
    declare("* * * * *")
    assert await ticker.at(0, 1, 1441) == [1, 1441]
    assert await ticker.at(2, 3) == [2, 3]


async def test_a_step_back_by_minutes_after_the_correction_repeats_nothing(declare, ticker):
    ticker.clock.show(-1)
    declare("0 * * * *")
    assert await ticker.at(-1, 0, 1442) == [0, 1440]
    assert await ticker.at(2, -3, 0, 60) == [60]


async def test_a_daily_tick_that_fired_a_day_early_fires_again_on_time(declare, ticker):
    declare("0 9 * * *")
    assert await ticker.at(0, 1440) == [21 * 60]
    assert await ticker.at(1, 21 * 60) == [21 * 60]


async def test_after_minutes_ahead_only_the_ticks_that_fired_are_left_out(declare, ticker):
    declare("* * * * *")
    assert await ticker.at(0, 1, 5, 6) == [1, 5, 6]
    assert await ticker.at(*range(1, 9)) == [2, 3, 4, 7, 8]


async def test_a_tick_that_was_skipped_as_late_fires_once_it_is_on_time(declare, ticker):
    declare("5 12 * * *", missed="skip")
    assert await ticker.at(0, 30, 1) == []
    assert await ticker.at(5, 6, 4, 5) == [5]


@pytest.mark.parametrize("ahead", [10, 1440])
async def test_an_entry_that_was_declared_by_a_clock_that_was_ahead_fires(declare, ticker, ahead):
    ticker.clock.show(ahead)
    declare("* * * * *")
    assert await ticker.at(ahead, 0, 1) == [1]


async def test_a_clock_that_is_briefly_a_day_behind_repeats_nothing(declare, ticker, monkeypatch):
    declare("* * * * *")
    assert await ticker.at(0, 1) == [1]
    monkeypatch.setattr(clock_watch, "SECONDS_TO_SETTLE", 300)
    assert await ticker.at(-1440, -1439, 1, 2) == [2]


@pytest.mark.parametrize("policy", [{}, {"missed": "skip"}, {"missed": "backfill", "backfill": 3}])
async def test_no_jumps_within_an_hour_repeat_a_tick(declare, ticker, policy):
    declare("*/2 * * * *", **policy)
    chance = random.Random(1)
    fired = await ticker.at(0, *(chance.randrange(top) for top in range(2, 58)), 60)
    assert len(fired) == len(set(fired)) > 8
    assert fired[-1] == 60
