"""Schedules in a test, where no node declares or fires them."""

from datetime import UTC, datetime
from typing import TypeVar

from stepwell.errors import NotFound
from stepwell.queue import checks
from stepwell.queue.admin.job_info import JobInfo
from stepwell.queue.cron import ticks
from stepwell.queue.cron.cron_entries import CronEntry
from stepwell.queue.db.statement import Statement
from stepwell.runtime.app import App, core_of
from stepwell.runtime.connections.database import Database
from stepwell.runtime.core import AppCore
from stepwell.runtime.maintenance.cron_firing import Firing

__tracebackhide__ = True

T = TypeVar("T")


def declare_entries(core: AppCore) -> None:
    """Store the app's entries in code, as a node that starts now would."""
    for entry in core.cron_entries.values():
        core.database.run_sync(_declare(entry))


async def tick(app: App, name: str) -> JobInfo | None:
    core = core_of(app)
    runner = _ClientRunner(core.database)
    if in_code := core.cron_entries.get(checks.name("a schedule's name", name)):
        await runner.run(_declare(in_code))  # The test itself may have added it.
    found = (await runner.run(ticks.read_one(name))).due
    if not found or (found[0].in_code and in_code is None):
        raise NotFound(f'there is no schedule "{name}"')
    if (stored := found[0]).paused:
        return None
    now = stored.timing.next_at
    firing = Firing(runner, core.enqueuer, now, now)
    fired = await firing.commit([await firing.plan(in_code or stored.with_stored_job(), stored)])
    if not fired.ids:
        raise AssertionError(f'the schedule "{name}" is locked by a transaction that is still open')
    return app.encryption.decrypt(await app.jobs.get(fired.ids[0]))


def _declare(entry: CronEntry) -> Statement[None]:
    return ticks.declare(entry, entry.schedule.after(datetime.now(UTC)), None)


class _ClientRunner:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def run(self, statement: Statement[T], deadline: float | None = None) -> T:
        return await self._database.run(statement)
