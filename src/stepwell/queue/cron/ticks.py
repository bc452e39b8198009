"""The statements with which nodes read, declare and fire cron entries. See `sql/cron.sql`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from pydantic_core import to_json

from stepwell.queue.cron.cron_entries import CronEntry
from stepwell.queue.cron.schedule import Schedule
from stepwell.queue.cron.timing import Timing, parse_time
from stepwell.queue.db.statement import Rows, Statement, column, nothing, scalar
from stepwell.queue.jobs.new_job import NewJob

FROM_EACH_END = 125
"""A read takes this many of the entries that fell due last, and as many of those that did first."""
BYTES_AT_A_TIME = 2**21


@dataclass(frozen=True)
class StoredEntry:
    """One version of an entry's row."""

    name: str
    version: str
    timing: Timing
    in_code: bool
    paused: bool
    node_is_registered: bool
    """Whether the node that declared this schedule is still registered."""
    description: Mapping[str, Any]
    spec: Mapping[str, Any] | None
    """The stored job, if there is one and it was read."""

    @property
    def key(self) -> dict[str, str]:
        return {"name": self.name, "version": self.version}

    def with_stored_job(self) -> CronEntry:
        assert self.spec is not None
        rule = self.description
        return CronEntry(
            self.name,
            self.timing.schedule,
            NewJob(self.spec),
            rule["missed"],
            rule["backfill"] or 1,
            rule["tolerance"],
        )


class Reading(NamedTuple):
    """What a node sees at one moment. All but `now` and `named` are of entries with stored jobs."""

    now: datetime
    named: dict[str, StoredEntry]
    due: list[StoredEntry]
    has_more: bool
    ahead: list[StoredEntry]
    """Some of the entries that were last written when the clock showed a later time."""
    soonest: datetime | None


class Tick(NamedTuple):
    """What firing an entry does: the jobs to enqueue, and the times to store."""

    stored: StoredEntry
    jobs: Sequence[NewJob]
    first_at: datetime | None
    """The first tick that gets a job."""
    last_at: datetime
    next_at: datetime


class Fired(NamedTuple):
    names: list[str]
    """The entries that were as they had been read, and so have moved on."""
    ids: list[int]


def read(names: Sequence[str], since: datetime | None, node: int) -> Statement[Reading]:
    """Reads the named entries, and some with stored jobs that have fallen due after `since`."""
    return Statement(
        """
        select {schema}.read_cron_entries(now, %(names)s::text[], {schema}.due_cron_entries(
            now, coalesce(%(since)s::timestamptz, '-infinity'), %(node)s, %(limit)s
        ), %(limit)s, %(bytes)s)
        from clock_timestamp() now
        """,
        {
            "names": list(names),
            "since": since,
            "node": node,
            "limit": FROM_EACH_END,
            "bytes": BYTES_AT_A_TIME,
        },
        _reading,
    )


def read_one(name: str) -> Statement[Reading]:
    """Reads an entry as `due`, whether it is due or not."""
    return Statement(
        "select {schema}.read_cron_entries(clock_timestamp(), null, array[%(name)s::text], 0, 1)",
        {"name": name},
        _reading,
    )


def with_stored_jobs(names: Sequence[str]) -> Statement[list[str]]:
    return Statement(
        "select name from {schema}.cron_entries "
        "where name = any(%(names)s::text[]) and job is not null",
        {"names": list(names)},
        column,
    )


def declare(entry: CronEntry, next_at: datetime, node: int | None) -> Statement[None]:
    row = {"name": entry.name, **vars(entry.schedule), **entry.description}
    return Statement(
        "select {schema}.declare_cron_entry(%(entry)s)",
        {"entry": _json({**row, "next_at": next_at, "node": node})},
        nothing,
    )


def fire(
    now: datetime, ticks: Sequence[Tick], specs: Sequence[Mapping[str, Any]], notify: bool
) -> Statement[Fired]:
    """Fires the entries that are still as they were read. `specs` are the ticks' jobs, in order."""
    times = [
        {**t.stored.key, "first_at": t.first_at, "last_at": t.last_at, "next_at": t.next_at}
        for t in ticks
    ]
    names = [tick.stored.name for tick in ticks for _ in tick.jobs]
    jobs = [{**spec, "entry": name} for name, spec in zip(names, specs, strict=True)]
    return Statement(
        "select * from {schema}.fire_cron_entries(%(now)s, %(ticks)s, %(jobs)s, %(notify)s)",
        {"now": now, "ticks": _json(times), "jobs": _json(jobs), "notify": notify},
        lambda rows: Fired(rows[0][0], rows[0][1] or []),
    )


def fail(now: datetime, errors: Sequence[tuple[StoredEntry, str]], node: int) -> Statement[None]:
    failures = [{**stored.key, "error": error} for stored, error in errors]
    return Statement(
        "select {schema}.fail_cron_entries(%(now)s, %(failures)s, %(node)s)",
        {"now": now, "failures": _json(failures), "node": node},
        nothing,
    )


def rewind(now: datetime, timings: Sequence[tuple[StoredEntry, Timing]]) -> Statement[int]:
    """Stores new timings for the entries that have not changed meanwhile, and returns how many."""
    rewinds = [
        {**stored.key, "next_at": t.next_at, "last_at": t.last_at, "keeps_spans": bool(t.unfired)}
        for stored, t in timings
    ]
    return Statement(
        "select {schema}.rewind_cron_entries(%(now)s, %(rewinds)s)",
        {"now": now, "rewinds": _json(rewinds)},
        scalar,
    )


def forget_abandoned() -> Statement[None]:
    """Deletes entries in code that stay overdue while nodes run, since no node declares them."""
    return Statement(
        """
        delete from {schema}.cron_entries where name = any(array(
            select name from {schema}.cron_entries
            where job is null and next_at < now() - interval '30 days' and exists (
                select from {schema}.nodes
                where started_at < now() - interval '10 minutes' and expires_at > now()
            )
            for update skip locked
        ))
        """,
        {},
        nothing,
    )


def _json(value: object) -> str:
    return to_json(value).decode()


def _reading(rows: Rows) -> Reading:
    found = json.loads(rows[0][0])
    return Reading(
        parse_time(found["now"]),
        {row["name"]: _stored(row) for row in found["named"]},
        [_stored(row) for row in found["due"]],
        found["has_more"],
        [_stored(row) for row in found["ahead"]],
        found["soonest"] and parse_time(found["soonest"]),
    )


def _stored(row: Mapping[str, Any]) -> StoredEntry:
    timing = Timing(
        Schedule(row["expression"], row["zone"]),
        parse_time(row["next_at"]),
        row["last_at"] and parse_time(row["last_at"]),
        tuple((parse_time(start), parse_time(end)) for start, end in row["unfired"] or ()),
    )
    described = ("worker", "queue", "partition", "missed", "backfill", "tolerance")
    return StoredEntry(
        row["name"],
        row["version"],
        timing,
        row["in_code"],
        row["paused"],
        row["node_is_registered"],
        {key: row[key] for key in described},
        row["job"] and {**row["job"], "args": row["args"]},
    )
