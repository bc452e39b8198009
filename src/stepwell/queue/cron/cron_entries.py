"""Cron entries, and the statements that store and fire them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from pydantic_core import to_json

from stepwell.queue.cron.schedule import Schedule
from stepwell.queue.db.statement import Rows, Statement, nothing
from stepwell.queue.jobs.new_job import NewJob

Missed = Literal["skip", "latest", "backfill"]
"""Which ticks get a job after a time when no node ran: none, the latest, or the last few."""

LONGEST_STEP_BACK = timedelta(hours=1)
"""If the clock steps back further than this, the ticks that lie ahead were fired by mistake."""


@dataclass(frozen=True)
class CronEntry:
    """A cron entry as `App.cron` declares it."""

    name: str
    schedule: Schedule
    job: NewJob
    missed: Missed
    backfill: int
    tolerance: float
    former_names: Sequence[str] = ()
    """The worker's aliases, if the entry is named after its worker."""

    def to_fire(self, due: Sequence[datetime], now: datetime) -> Sequence[datetime]:
        """Return the ticks in `due` that get a job."""
        if self.missed == "skip" and (now - due[-1]).total_seconds() > self.tolerance:
            return []
        return due


@dataclass(frozen=True)
class StoredCronEntry:
    schedule: Schedule
    next_at: datetime
    last_at: datetime | None
    node_is_registered: bool
    """Whether the node that declared this schedule is still registered."""
    unfired: Sequence[tuple[datetime, datetime]]
    """The start and the end of each recent span of ticks that were passed over, in order."""

    def due(self, count: int, now: datetime) -> list[datetime]:
        """Return those of the last `count` ticks that have not fired. `next_at` must be due."""
        ticks = self.schedule.latest(count, self.next_at, now)
        return [tick for tick in ticks if self._first_unfired(tick) == tick]

    def after(self, now: datetime) -> datetime:
        """Return the first tick after `now` that has not fired."""
        return self._first_unfired(self.schedule.after(now))

    def rewound(self, now: datetime) -> "StoredCronEntry | None":
        """Return the entry as it should be after a step back of the clock, or None if it is so."""
        spans = [(start, end) for start, end in self.unfired if end > now]
        if self.next_at > self.schedule.after(now + LONGEST_STEP_BACK):
            next_at = min([self.schedule.after(now), *(start for start, _ in spans)])
            # The earlier ticks must still count as fired, in case the clock steps back again.
            last_at = self.last_at and min(self.last_at, now, next_at - timedelta(seconds=1))
            return replace(self, next_at=next_at, last_at=last_at, unfired=())
        if spans and spans[0][1] <= self.next_at:
            return replace(self, next_at=spans[0][0])
        if self.last_at is None and (first := self.schedule.after(now)) < self.next_at:
            return replace(self, next_at=first)
        return None

    def _first_unfired(self, tick: datetime) -> datetime:
        if self.last_at is None or tick > self.last_at:
            return tick
        in_spans = (max(start, tick) for start, end in self.unfired if end > tick)
        return next(in_spans, None) or self.schedule.after(self.last_at)


def read(names: list[str]) -> Statement[tuple[datetime, dict[str, StoredCronEntry]]]:
    """Returns the database's time, and the stored entries that have these names."""
    return Statement(
        """
        select now, name, expression, zone, next_at, last_at,
               exists (select from {schema}.nodes where id = node), unfired
        from clock_timestamp() now left join {schema}.cron_entries on name = any(%(names)s::text[])
        """,
        {"names": names},
        _read_entries,
    )


def declare(name: str, schedule: Schedule, next_at: datetime, node: int) -> Statement[None]:
    """Stores an entry.

    The stored next time is kept unless the schedule has changed, so that a deploy misses no tick.
    """
    return Statement(
        """
        insert into {schema}.cron_entries as entry (name, expression, zone, next_at, node)
        values (%(name)s, %(expression)s, %(zone)s, %(next_at)s, %(node)s)
        on conflict (name) do update
        set expression = excluded.expression, zone = excluded.zone, node = excluded.node,
            next_at = excluded.next_at, unfired = default
        where (entry.expression, entry.zone) <> (excluded.expression, excluded.zone)
        """,
        {"name": name, **vars(schedule), "next_at": next_at, "node": node},
        nothing,
    )


def fire(
    name: str,
    stored: StoredCronEntry,
    last_at: datetime,
    next_at: datetime,
    notify: bool,
    specs: Sequence[Mapping[str, Any]],
) -> Statement[list[int]]:
    """Enqueues the ticks' jobs and returns their ids, or no ids if another node fired first."""
    as_read = {"name": name, **vars(stored.schedule), "next_at": stored.next_at}
    return Statement(
        "select {schema}.fire_cron(%(read)s, %(last_at)s, %(next_at)s, %(jobs)s, %(notify)s)",
        {
            "read": to_json(as_read).decode(),
            "last_at": last_at,
            "next_at": next_at,
            "jobs": to_json(specs).decode(),
            "notify": notify,
        },
        lambda rows: rows[0][0] or [],
    )


def rewind(name: str, stored: StoredCronEntry, rewound: StoredCronEntry) -> Statement[None]:
    """Stores what `StoredCronEntry.rewound` returned, unless the entry has changed meanwhile."""
    return Statement(
        """
        update {schema}.cron_entries
        set next_at = %(next_at)s, last_at = %(last_at)s,
            unfired = case when %(keeps_spans)s then unfired else tstzmultirange() end
        where (name, expression, zone, next_at) = (%(name)s, %(expression)s, %(zone)s, %(read)s)
        """,
        {
            "name": name,
            **vars(stored.schedule),
            "read": stored.next_at,
            "next_at": rewound.next_at,
            "last_at": rewound.last_at,
            "keeps_spans": bool(rewound.unfired),
        },
        nothing,
    )


def forget_abandoned() -> Statement[None]:
    """Deletes entries that stay overdue while nodes run, since no node declares them."""
    return Statement(
        """
        delete from {schema}.cron_entries
        where next_at < now() - interval '30 days' and exists (
            select from {schema}.nodes
            where started_at < now() - interval '10 minutes' and expires_at > now()
        )
        """,
        {},
        nothing,
    )


def _read_entries(rows: Rows) -> tuple[datetime, dict[str, StoredCronEntry]]:
    return _utc(rows[0][0]), {
        name: StoredCronEntry(
            Schedule(expression, zone),
            _utc(next_at),
            last_at and _utc(last_at),
            node_is_registered,
            [(_utc(span.lower), _utc(span.upper)) for span in unfired],
        )
        for _, name, expression, zone, next_at, last_at, node_is_registered, unfired in rows
        if name is not None
    }


def _utc(moment: datetime) -> datetime:
    # Python compares two times in the same zone by wall clock, which is wrong when clocks change.
    return moment.astimezone(UTC)
