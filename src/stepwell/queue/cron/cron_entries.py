"""Cron entries, and the statements that store and fire them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic_core import to_json

from stepwell.queue.cron.schedule import Schedule
from stepwell.queue.db.statement import Rows, Statement, nothing
from stepwell.queue.jobs.new_job import NewJob

Missed = Literal["skip", "latest", "backfill"]
"""Which ticks get a job after a time when no node ran: none, the latest, or the last few."""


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


def read(names: list[str]) -> Statement[tuple[datetime, dict[str, StoredCronEntry]]]:
    """Returns the database's time, and the stored entries that have these names."""
    return Statement(
        """
        select now, name, expression, zone, next_at, last_at,
               exists (select from {schema}.nodes where id = node)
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
            next_at = excluded.next_at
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
            Schedule(expression, zone), _utc(next_at), last_at and _utc(last_at), node_is_registered
        )
        for _, name, expression, zone, next_at, last_at, node_is_registered in rows
        if name is not None
    }


def _utc(moment: datetime) -> datetime:
    # Python compares two times in the same zone by wall clock, which is wrong when clocks change.
    return moment.astimezone(UTC)
