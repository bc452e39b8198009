"""What a cron entry is: a job, its schedule, and its rule for missed ticks."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal
from zoneinfo import ZoneInfo

from stepwell.errors import ConfigError
from stepwell.queue import checks
from stepwell.queue.cron.schedule import Schedule
from stepwell.queue.jobs.new_job import NewJob, require_job

Missed = Literal["skip", "latest", "backfill"]
"""Which ticks get a job after a time when no node ran: none, the latest, or the last few."""

MAX_BACKFILL = 1000


@dataclass(frozen=True)
class CronEntry:
    """A cron entry as `App.cron` declares it, or as `app.schedules.set` stores it."""

    name: str
    schedule: Schedule
    job: NewJob
    missed: Missed
    backfill: int
    tolerance: float
    former_names: Sequence[str] = ()
    """The worker's aliases, if the entry is named after its worker."""

    @property
    def description(self) -> dict[str, Any]:
        """The columns that listings show, besides the name and the schedule."""
        spec = self.job.spec
        return {
            "worker": self.job.worker,
            "queue": spec.get("queue") if "given" in spec else self.job.queue,
            "partition": spec.get("partition"),
            "missed": self.missed,
            "backfill": self.backfill if self.missed == "backfill" else None,
            "tolerance": self.tolerance,
        }

    def to_fire(self, due: Sequence[datetime], seen_at: datetime) -> Sequence[datetime]:
        """Return the ticks in `due` that get a job, given when a node first came to them."""
        if self.missed == "skip" and due and (seen_at - due[-1]).total_seconds() > self.tolerance:
            return []
        return due


def checked_entry(
    name: str,
    expression: str,
    job: NewJob,
    zone: str | ZoneInfo,
    missed: Missed,
    backfill: int | None,
    tolerance: checks.Duration,
) -> CronEntry:
    expression = checks.name("a cron expression", expression, 1000).strip()
    if expression.startswith("@"):
        expression = expression.lower()
    schedule = Schedule(expression, checks.name("zone", str(zone)))
    schedule.check()
    if "at" in require_job(job).spec:
        raise ConfigError("a schedule's job cannot have at=: the expression says when it runs")
    checks.one_of("policy for missed ticks", missed, ("skip", "latest", "backfill"))
    if (missed == "backfill") != (backfill is not None):
        raise ConfigError('missed="backfill" goes with backfill=, the most ticks to make up')
    if backfill is not None and "unique" in job.spec:
        raise ConfigError("a backfilled job cannot be unique: its ticks would be duplicates")
    return CronEntry(
        checks.name("a schedule's name", name),
        schedule,
        job,
        missed,
        1 if backfill is None else checks.integer("backfill", backfill, 1, MAX_BACKFILL),
        checks.seconds("tolerance", tolerance),
    )
