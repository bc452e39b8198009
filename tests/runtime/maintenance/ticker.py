"""A node's cron service on a made-up clock. The entries and every statement are real."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from stepwell.queue.cron import schedule_info
from stepwell.runtime.maintenance import clock_watch
from stepwell.runtime.maintenance.cron import Cron

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def minute(number):
    return NOON + timedelta(minutes=number)


class Clock:
    def __init__(self):
        self.show(0)

    def show(self, number):
        """Show a second after this many minutes past noon."""
        self.now = minute(number) + timedelta(seconds=1)


class Ticker:
    def __init__(self, app, sql, clock, node=1):
        self._sql, self._core, self.clock = sql, app._core, clock
        self._cron = Cron(node, self._core.cron_entries, self, self._core.enqueuer, poll=1)
        self.statements = 0
        self.conn = None
        self.after_reading = None
        """Called once, between the next read and the statements that act on it."""

    async def run(self, statement, deadline=None):
        self.statements += 1
        made_up = f"cast('{self.clock.now}' as timestamptz)"
        statement = replace(statement, sql=statement.sql.replace("clock_timestamp()", made_up))
        result = self._core.database.run_sync(statement, self.conn)
        meanwhile, self.after_reading = self.after_reading, None
        if meanwhile:
            await meanwhile()
        return result

    async def round(self, sweep=True):
        self._cron._sweep_at = 0 if sweep else float("inf")  # Or real time would decide.
        return await self._cron.fire_due()

    async def settle(self, *minutes):
        for number in minutes:
            self.clock.show(number)
            while await self.round() <= 0:
                pass

    async def at(self, *minutes):
        """The ticks that fire as the clock shows each of these minutes after noon."""
        await self.settle(*minutes)
        fired = self._sql("delete from live_jobs returning id, due_at")
        return [(tick - NOON) / timedelta(minutes=1) for _, tick in sorted(fired)]


@pytest.fixture
def clock(monkeypatch):
    """`app.schedules` reads it too."""
    clock, real = Clock(), schedule_info.get_with_clock

    def get_with_clock(name):
        statement = real(name)
        return replace(statement, read=lambda rows: (clock.now, statement.read(rows)[1]))

    monkeypatch.setattr(schedule_info, "get_with_clock", get_with_clock)
    monkeypatch.setattr(clock_watch, "SECONDS_TO_SETTLE", 0)
    return clock


@pytest.fixture
async def ticker(app, sql, clock):
    async with app:
        yield Ticker(app, sql, clock)
