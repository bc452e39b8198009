"""Enqueueing cron entries' jobs as they fall due.

Every node tries to fire the entries that it declares, since the leader may not declare them, and
the schedules that were set at run time, whose jobs are stored. One node wins each tick.
"""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from psycopg.errors import LockNotAvailable

from stepwell.errors import ConfigError
from stepwell.queue.checks import Duration
from stepwell.queue.cron import ticks
from stepwell.queue.cron.cron_entries import CronEntry, Missed, checked_entry
from stepwell.queue.cron.ticks import Reading, StoredEntry
from stepwell.queue.cron.timing import Timing, first_tick
from stepwell.queue.jobs.new_job import NewJob, require_job
from stepwell.runtime.client.enqueuer import Enqueuer
from stepwell.runtime.connections.costly_scan import CostlyScan
from stepwell.runtime.connections.database import Database
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.maintenance.clock_watch import ClockWatch
from stepwell.runtime.maintenance.cron_firing import Firing
from stepwell.runtime.registry import Registry

logger = logging.getLogger("stepwell")

_SECONDS_BETWEEN_FORGETTING = 600
_SECONDS_BETWEEN_WARNINGS = 60
_RECENT = timedelta(seconds=2)
_USUAL_DELAY = timedelta(seconds=2)
_LONGEST_GAP = timedelta(seconds=15)


def entry_of(
    expression: str,
    job: NewJob,
    name: str | None,
    zone: str | ZoneInfo,
    missed: Missed,
    backfill: int | None,
    tolerance: Duration,
    workers: Registry,
) -> CronEntry:
    """Make an entry in code. With no `name` it has its worker's name, and its former names."""
    worker = require_job(job).worker
    named = worker if name is None else name
    entry = checked_entry(named, expression, job, zone, missed, backfill, tolerance)
    workers.check_scheduled(job)
    if name is None and worker in workers:
        return replace(entry, former_names=workers[worker].aliases)
    return entry


async def forget_abandoned(runner: Runner) -> float:
    await runner.run(ticks.forget_abandoned())
    return _SECONDS_BETWEEN_FORGETTING


async def refuse_taken_names(database: Database, entries: Mapping[str, CronEntry]) -> None:
    """Keep a node from starting with an entry that could never fire."""
    if entries and (taken := await database.run(ticks.with_stored_jobs(list(entries)))):
        raise ConfigError(_clash(taken[0]))


class Cron:
    def __init__(
        self,
        node_id: int,
        entries: Mapping[str, CronEntry],
        runner: Runner,
        enqueuer: Enqueuer,
        poll: float,
    ) -> None:
        self._node_id = node_id
        self._entries = entries
        self._runner = runner
        self._enqueuer = enqueuer
        self._poll = poll
        self._declared: set[str] = set()
        self._warned_at: dict[str, float] = {}
        self._clock = ClockWatch()
        self._sweep = CostlyScan(runner, enqueuer.database.settings.deadline)
        self._sweep_at = 0.0
        self._since: datetime | None = None
        self._backlog: tuple[datetime, datetime] | None = None
        """While more is due than one round fires: when that began, and the latest round's time."""
        self._pause: tuple[datetime, datetime] | None = None
        """The latest round's time, and when the next round was to begin."""

    async def fire_due(self) -> float:
        """Do one round, and return the seconds until the next."""
        reading = await self._read()
        seconds = await self._act_on(reading)
        self._pause = reading.now, reading.now + timedelta(seconds=max(seconds, 0))
        return seconds

    async def _act_on(self, reading: Reading) -> float:
        now, in_code = reading.now, self._in_code(reading.named)
        due, waiting = [], []
        for entry, stored in in_code:
            if stored is not None and stored.timing.next_at <= now:
                due.append((entry, stored))
            else:
                waiting.append((entry, stored))
        due += [
            (stored.with_stored_job(), stored)
            for stored in reading.due
            if not stored.in_code and not stored.paused and stored.timing.next_at <= now
        ]
        firing = await self._fire(due, reading)
        upcoming = [stored for _, stored in waiting if stored is not None]
        changed = await self._rewind(upcoming, reading.ahead, now)
        for entry, stored in waiting:
            changed |= await self._declare(entry, stored, now)
        # A node that loses most of its ticks leaves a backlog to the node that is winning them.
        settled = len(firing.fired) + sum(not stored.in_code for stored, _ in firing.failed)
        if changed or settled > len(firing.lost):
            return 0
        times = [each.timing.next_at for each in upcoming] + [each.next_at for each in firing.lost]
        times += [reading.soonest] if reading.soonest else []
        return min([self._poll, *((each - now).total_seconds() for each in times)])

    async def _read(self) -> Reading:
        """Read what is due. If dead rows make that slow, most reads cover only recent ticks."""
        entries = list(self._entries.values())
        names = [name for entry in entries for name in (entry.name, *entry.former_names)]
        if time.monotonic() < self._sweep_at:
            reading = await self._runner.run(ticks.read(names, self._since, self._node_id))
        else:
            reading = await self._sweep.run(ticks.read(names, None, self._node_id))
            self._sweep_at = time.monotonic() + self._sweep.pause
        self._since = min([reading.now - _RECENT, *(each.timing.next_at for each in reading.due)])
        self._clock.observe(reading.now)
        return reading

    def _in_code(
        self, rows: Mapping[str, StoredEntry]
    ) -> list[tuple[CronEntry, StoredEntry | None]]:
        """Pair each entry with its row, which may be under a former name of its worker.

        After a rename, old and new nodes must share one row, or both would fire each tick.
        """
        pairs = []
        for entry in list(self._entries.values()):
            if entry.name in rows and not rows[entry.name].in_code:
                self._warn(entry.name, _clash(entry.name))
                continue
            former = [name for name in entry.former_names if name not in self._entries]
            found = (rows[name] for name in (entry.name, *former) if name in rows)
            stored = next((row for row in found if row.in_code), None)
            pairs.append((replace(entry, name=stored.name) if stored else entry, stored))
        return pairs

    async def _fire(self, due: Sequence[tuple[CronEntry, StoredEntry]], reading: Reading) -> Firing:
        now = seen_at = reading.now
        # No node fires on the dot, so a round that is on time has missed nothing since the last.
        if self._pause and self._pause[0] <= now <= self._pause[1] + _USUAL_DELAY:
            seen_at = self._pause[0]
        # A tick that only waited for its turn behind others was not missed.
        if self._backlog and timedelta() <= now - self._backlog[1] < _LONGEST_GAP:
            seen_at = self._backlog[0]
        firing = Firing(self._runner, self._enqueuer, now, seen_at)
        await firing.fire(due)
        is_behind = len(firing.fired) + len(firing.lost) + len(firing.failed) < len(due)
        self._backlog = (seen_at, now) if is_behind or reading.has_more else None
        if firing.failed:
            await self._runner.run(ticks.fail(now, firing.failed, self._node_id))
        for stored, reason in firing.failed:
            # Stored jobs may fail by the thousand, and their rows say which.
            topic = stored.name if stored.in_code else ""
            self._warn(topic, f'the schedule "{stored.name}" will be tried again: {reason}')
        return firing

    async def _rewind(
        self, in_code: Sequence[StoredEntry], ahead: Sequence[StoredEntry], now: datetime
    ) -> bool:
        """Mend the entries that a step back of the clock has left behind. Returns whether any."""
        if not self._clock.is_trusted:
            return False
        timings = [(each, timing) for each in in_code if (timing := _rewound(each.timing, now))]
        # These are written even if they are right, so that the next read finds others.
        mended = {}
        for timing in {each.timing for each in ahead}:
            mended[timing] = _rewound(timing, now) or timing
            await asyncio.sleep(0)
        timings += [(each, mended[each.timing]) for each in ahead]
        return bool(timings and await self._runner.run(ticks.rewind(now, timings)))

    async def _declare(self, entry: CronEntry, stored: StoredEntry | None, now: datetime) -> bool:
        """Store an entry in code if its row is missing or out of date. Returns whether it did."""
        # In a rolling deploy, older nodes follow the newest node's schedule while that node lives.
        if stored is not None and (
            (stored.timing.schedule, stored.description) == (entry.schedule, entry.description)
            or (entry.name in self._declared and stored.node_is_registered)
        ):
            self._declared.add(entry.name)
            return False
        first = first_tick(entry.schedule, now, stored.timing.last_at if stored else None)
        with suppress(LockNotAvailable):  # An open transaction has paused or resumed it.
            await self._runner.run(ticks.declare(entry, first, self._node_id))
            self._declared.add(entry.name)
            return True
        return False

    def _warn(self, topic: str, message: str) -> None:
        last = self._warned_at.get(topic)
        if last is None or time.monotonic() - last > _SECONDS_BETWEEN_WARNINGS:
            self._warned_at[topic] = time.monotonic()
            logger.warning("%s", message)


def _rewound(timing: Timing, now: datetime) -> Timing | None:
    try:
        return timing.rewound(now)
    except Exception:  # This node cannot read the schedule, which it reports when that falls due.
        return None


def _clash(name: str) -> str:
    return (
        f'the cron entry "{name}" has the name of a schedule that was set at run time: '
        "give the entry another name=, or delete the schedule"
    )
