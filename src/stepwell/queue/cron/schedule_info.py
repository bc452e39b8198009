"""A schedule as clients see it, and the statements that read it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from stepwell.queue.cron.cron_entries import Missed
from stepwell.queue.cron.timing import parse_time
from stepwell.queue.db.statement import Rows, Statement


@dataclass(frozen=True)
class ScheduleInfo:
    """A schedule that was set at run time, or an entry that `app.cron` declares.

    Attributes:
        in_code: Whether `app.cron` declares it. If only nodes of an earlier release have, its
            `worker`, `queue`, `missed` and `tolerance` are None.
        queue: None for a job by name that will take its worker's queue.
        args: The job's arguments as they are stored, so encrypted if its worker is. None for an
            entry in code, and in what `list` returns.
        next_at: The next tick; None while the schedule is paused.
        last_at: The latest tick that fired, or that was skipped as late.
        last_job_id: The job of the latest tick that had one. It may have been pruned since.
        overdue: Whether its tick is over a minute late: it has an `error`, or no node that could
            fire it is running.
        error: Why the tick that is due has not fired. Nodes go on trying.
    """

    name: str
    expression: str
    zone: str
    in_code: bool
    paused: bool
    worker: str | None
    queue: str | None
    partition: str | None
    args: dict[str, Any] | None
    missed: Missed | None
    backfill: int | None
    tolerance: float | None
    next_at: datetime | None
    last_at: datetime | None
    last_job_id: int | None
    overdue: bool
    error: str | None


def get(name: str) -> Statement[ScheduleInfo | None]:
    return Statement(
        "select {schema}.read_schedule(%(name)s, true)", {"name": name.encode()}, read_schedule
    )


def get_with_clock(name: str) -> Statement[tuple[datetime, ScheduleInfo | None]]:
    """Returns the database's time, and the schedule without its arguments."""
    return Statement(
        "select {schema}.read_schedule(%(name)s, false)",
        {"name": name.encode()},
        lambda rows: (parse_time(json.loads(bytes(rows[0][0]))["now"]), read_schedule(rows)),
    )


def page(
    prefix: str,
    paused: bool | None,
    in_code: bool | None,
    failing: bool | None,
    after: str | None,
    limit: int,
) -> Statement[list[ScheduleInfo]]:
    wanted = {"paused": paused, "job is null": in_code, "error is not null": failing}
    # The conditions are spelled out, so that the planner can match them to partial indexes.
    filters = "".join(
        f" and {'' if value else 'not '}({condition})"
        for condition, value in wanted.items()
        if value is not None
    )
    # Text goes both ways as bytes, because the caller's connection may have any encoding.
    bounds = {"after": after or "", "first": prefix, "last": prefix + "\U0010ffff"}
    return Statement(
        f"""
        select convert_to({{schema}}.describe_schedule(entry, false)::text, 'UTF8')
        from {{schema}}.cron_entries entry
        where name collate "C" > convert_from(%(after)s, 'UTF8') and name collate "C"
            between convert_from(%(first)s, 'UTF8') and convert_from(%(last)s, 'UTF8')
        {filters} order by name collate "C" limit %(limit)s
        """,
        {**{key: text.encode() for key, text in bounds.items()}, "limit": limit},
        lambda rows: [from_json(json.loads(bytes(row[0]))) for row in rows],
    )


def read_schedule(rows: Rows) -> ScheduleInfo | None:
    """Read what the SQL function of this name returns."""
    found = json.loads(bytes(rows[0][0]))["schedule"]
    return None if found is None else from_json(found)


def from_json(found: Mapping[str, Any]) -> ScheduleInfo:
    values = {each.name: found[each.name] for each in fields(ScheduleInfo)}
    for key, parse in _PARSERS.items():
        if values[key] is not None:
            values[key] = parse(values[key])
    return ScheduleInfo(**values)


_PARSERS: dict[str, Any] = {
    "args": json.loads,
    "tolerance": float,
    "next_at": parse_time,
    "last_at": parse_time,
}
