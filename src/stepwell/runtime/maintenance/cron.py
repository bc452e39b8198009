"""Enqueueing cron entries' jobs as they fall due.

Every node that declares an entry tries to fire it, since the leader may not declare that entry.
Only one node succeeds for each tick.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

from stepwell.errors import ConfigError
from stepwell.queue import checks
from stepwell.queue.cron import cron_entries
from stepwell.queue.cron.cron_entries import CronEntry, Missed, StoredCronEntry
from stepwell.queue.cron.schedule import Schedule
from stepwell.queue.jobs.new_job import NewJob, require_job
from stepwell.runtime.client.enqueuer import Enqueuer
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.maintenance.clock_watch import ClockWatch
from stepwell.runtime.registry import Registry

logger = logging.getLogger("stepwell")

MAX_BACKFILL = 1000
_SECONDS_BETWEEN_FORGETTING = 600


def entry_of(
    expression: str,
    job: NewJob,
    name: str | None,
    zone: str | ZoneInfo,
    missed: Missed,
    backfill: int | None,
    tolerance: checks.Duration,
    workers: Registry,
) -> CronEntry:
    schedule = Schedule(checks.name("a cron expression", expression, 1000).strip(), str(zone))
    schedule.check()
    if "at" in require_job(job).spec:
        raise ConfigError("a cron entry's job cannot have at=: its schedule says when it runs")
    checks.one_of("policy for missed ticks", missed, ("skip", "latest", "backfill"))
    if (missed == "backfill") != (backfill is not None):
        raise ConfigError('missed="backfill" goes with backfill=, the most ticks to make up')
    if backfill is not None and "unique" in job.spec:
        raise ConfigError(
            "a backfilled entry's job cannot be unique: its ticks would be duplicates"
        )
    return CronEntry(
        checks.name("a cron entry's name", job.worker if name is None else name),
        schedule,
        job,
        missed,
        1 if backfill is None else checks.integer("backfill", backfill, 1, MAX_BACKFILL),
        checks.seconds("tolerance", tolerance),
        workers[job.worker].aliases if name is None and job.worker in workers else (),
    )


async def forget_abandoned(runner: Runner) -> float:
    await runner.run(cron_entries.forget_abandoned())
    return _SECONDS_BETWEEN_FORGETTING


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
        self._clock = ClockWatch()

    async def fire_due(self) -> float:
        if not self._entries:
            return self._poll
        entries = list(self._entries.values())
        names = [name for entry in entries for name in (entry.name, *entry.former_names)]
        now, stored = await self._runner.run(cron_entries.read(names))
        self._clock.observe(now)
        pause = 5 * self._poll
        for entry in entries:
            name = self._stored_name(entry, stored)
            try:
                next_at = await self._fire_or_declare(
                    replace(entry, name=name), stored.get(name), now
                )
            except Exception as error:  # One entry must not keep the others from firing.
                logger.warning("cron entry %s will be tried again: %r", name, error)
                pause = min(pause, self._poll)
            else:
                pause = min(pause, (next_at - now).total_seconds())
        return pause

    def _stored_name(self, entry: CronEntry, stored: Mapping[str, StoredCronEntry]) -> str:
        """Return the name of the entry's row, which may be a former name of its worker.

        After a rename, old and new nodes must share one row, or both would fire each tick.
        """
        former = (name for name in entry.former_names if name not in self._entries)
        return next((name for name in (entry.name, *former) if name in stored), entry.name)

    async def _fire_or_declare(
        self, entry: CronEntry, stored: StoredCronEntry | None, now: datetime
    ) -> datetime:
        """Fire the entry or store its schedule, as needed. Returns when to check it again."""
        if stored is not None and stored.next_at <= now:
            await self._fire(entry, stored, now)
            return now
        if stored is not None and self._clock.is_trusted and (rewound := stored.rewound(now)):
            await self._runner.run(cron_entries.rewind(entry.name, stored, rewound))
            return now
        # In a rolling deploy, older nodes follow the newest node's schedule while that node lives.
        first_check = entry.name not in self._declared
        if stored is None or (
            stored.schedule != entry.schedule and (first_check or not stored.node_is_registered)
        ):
            first = entry.schedule.after(max(now, stored.last_at or now) if stored else now)
            await self._runner.run(
                cron_entries.declare(entry.name, entry.schedule, first, self._node_id)
            )
            self._declared.add(entry.name)
            return now
        self._declared.add(entry.name)
        return stored.next_at

    async def _fire(self, entry: CronEntry, stored: StoredCronEntry, now: datetime) -> None:
        due = stored.due(entry.backfill, now)
        last_at, next_at = max([stored.next_at, *due]), stored.after(now)
        ticks = entry.to_fire(due, now) if due else []
        jobs = [NewJob({**entry.job.spec, "due_at": tick.isoformat()}) for tick in ticks]
        fire = partial(
            cron_entries.fire, entry.name, stored, last_at, next_at, self._enqueuer.notify
        )
        if jobs:
            resolved = await self._enqueuer.resolve_on(self._runner, jobs)
            with self._enqueuer.sending(resolved, hint=True) as send:
                send.inserted(await self._runner.run(fire(send.specs)))
        else:
            await self._runner.run(fire([]))
