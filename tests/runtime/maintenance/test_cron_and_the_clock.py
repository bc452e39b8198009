"""Which ticks fire when the clock jumps. The entry is real, and only its time is made up."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from stepwell import NewJob
from stepwell.runtime.maintenance import clock_watch
from stepwell.runtime.maintenance.cron import Cron

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def minute(number):
    return NOON + timedelta(minutes=number)


class Ticker:
    def __init__(self, app, sql):
        self._sql, self._core, self._now = sql, app._core, NOON
        self._cron = Cron(1, self._core.cron_entries, self, self._core.enqueuer, poll=1)

    async def run(self, statement, deadline=None):
        if "clock_timestamp()" in statement.sql:
            made_up = f"cast('{self._now}' as timestamptz)"
            statement = replace(statement, sql=statement.sql.replace("clock_timestamp()", made_up))
        return await self._core.database.run(statement)

    async def at(self, *minutes):
        """The ticks that fire as the clock shows each of these minutes after noon."""
        for number in minutes:
            self._now = minute(number) + timedelta(seconds=1)
            while await self._cron.fire_due() <= 0:
                pass
        fired = self._sql("delete from live_jobs returning id, due_at")
        return [(tick - NOON) / timedelta(minutes=1) for _, tick in sorted(fired)]


@pytest.fixture
async def ticker(app, sql, monkeypatch, caplog):
    monkeypatch.setattr(clock_watch, "SECONDS_TO_SETTLE", 0)
    async with app:
        yield Ticker(app, sql)
    assert caplog.get_records("call") == []


async def test_after_a_day_ahead_it_goes_on_from_the_right_time(app, ticker):
    app.cron("* * * * *", NewJob.named("tick"))
    assert await ticker.at(0, 1, 1441) == [1, 1441]
    assert await ticker.at(2, 3) == [2, 3]


async def test_a_step_back_by_minutes_after_the_correction_repeats_nothing(app, ticker):
    app.cron("0 * * * *", NewJob.named("tick"))
    assert await ticker.at(-1, 0, 1442) == [0, 1440]
    assert await ticker.at(2, -3, 0, 60) == [60]


async def test_a_daily_tick_that_fired_a_day_early_fires_again_on_time(app, ticker):
    app.cron("0 9 * * *", NewJob.named("tick"))
    assert await ticker.at(0, 1440) == [21 * 60]
    assert await ticker.at(1, 21 * 60) == [21 * 60]


async def test_after_minutes_ahead_only_the_ticks_that_fired_are_left_out(app, ticker):
    app.cron("* * * * *", NewJob.named("tick"))
    assert await ticker.at(0, 1, 5, 6) == [1, 5, 6]
    assert await ticker.at(*range(1, 9)) == [2, 3, 4, 7, 8]


async def test_a_tick_that_was_skipped_as_late_fires_once_it_is_on_time(app, ticker):
    app.cron("5 12 * * *", NewJob.named("tick"), missed="skip")
    assert await ticker.at(0, 30, 1) == []
    assert await ticker.at(5, 6, 4, 5) == [5]


@pytest.mark.parametrize("ahead", [10, 1440])
async def test_an_entry_that_was_declared_by_a_clock_that_was_ahead_fires(app, ticker, ahead):
    app.cron("* * * * *", NewJob.named("tick"))
    assert await ticker.at(ahead, 0, 1) == [1]


async def test_a_clock_that_is_briefly_a_day_behind_repeats_nothing(app, ticker, monkeypatch):
    app.cron("* * * * *", NewJob.named("tick"))
    assert await ticker.at(0, 1) == [1]
    monkeypatch.setattr(clock_watch, "SECONDS_TO_SETTLE", 300)
    assert await ticker.at(-1440, -1439, 1, 2) == [2]


@pytest.mark.parametrize("policy", [{}, {"missed": "skip"}, {"missed": "backfill", "backfill": 3}])
async def test_no_jumps_within_an_hour_repeat_a_tick(app, ticker, policy):
    app.cron("*/2 * * * *", NewJob.named("tick"), **policy)
    chance = random.Random(1)
    fired = await ticker.at(0, *(chance.randrange(top) for top in range(2, 58)), 60)
    assert len(fired) == len(set(fired)) > 8
    assert fired[-1] == 60
