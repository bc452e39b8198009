"""Activity and table sizes over time: storing them, and reading them as points on a chart."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from stepwell.queue.db.statement import Statement, nothing
from stepwell.queue.storage.tables import Table

POINTS = 60
WIDTHS = (5, 60, 1440)
"""The seconds that one point covers, in the charts of five minutes, an hour and a day."""


@dataclass(frozen=True)
class Activity:
    """The attempts that ended from `at` until the next point."""

    at: datetime
    attempts: int
    completed: int
    retried: int
    discarded: int
    mean_wait: float | None
    longest_wait: float | None


@dataclass(frozen=True)
class Sizes:
    """Table sizes at one point on a chart. The sizes are None if no node was running then."""

    at: datetime
    table_bytes: int | None
    index_bytes: int | None
    dead_rows: int | None


def record_activity(tallies: list[Mapping[str, object]]) -> Statement[None]:
    return Statement(
        "select {schema}.record_activity(%(tallies)s, %(widths)s::integer[])",
        {"tallies": json.dumps(tallies), "widths": list(WIDTHS)},
        nothing,
    )


def sample_storage(tables: Iterable[Table]) -> Statement[None]:
    sample = {each.name: (each.table_bytes, each.index_bytes, each.dead_rows) for each in tables}
    return Statement(
        "select {schema}.sample_storage(%(sample)s, %(widths)s::integer[], %(points)s)",
        {"sample": json.dumps(sample), "widths": list(WIDTHS), "points": POINTS},
        nothing,
    )


_MOMENTS = f"""
    make_interval(secs => %(width)s::integer) step, date_bin(step, now(), 'epoch') latest,
    generate_series(latest - {POINTS - 1} * step, latest, step) moment
"""


def activity(width: int, queue: str | None) -> Statement[list[Activity]]:
    return Statement(
        f"""
        select moment, totals.* from {_MOMENTS}, lateral (
            select coalesce(sum(attempts), 0)::bigint, coalesce(sum(completed), 0)::bigint,
                   coalesce(sum(retried), 0)::bigint, coalesce(sum(discarded), 0)::bigint,
                   sum(waited) / sum(attempts), max(longest_wait)
            from {{schema}}.activity
            where width = %(width)s and at = moment and queue = coalesce(%(queue)s, queue)
        ) totals
        order by moment
        """,
        {"width": width, "queue": queue},
        lambda rows: [Activity(*row) for row in rows],
    )


def sizes(width: int, table: str | None) -> Statement[list[Sizes]]:
    """Returns the last sample in each interval of `width` seconds."""
    return Statement(
        f"""
        select moment, totals.* from {_MOMENTS}, lateral (
            select sum((value -> 0)::bigint)::bigint, sum((value -> 1)::bigint)::bigint,
                   sum((value -> 2)::bigint)::bigint
            from jsonb_each((
                select tables from {{schema}}.storage_samples
                where at >= moment and at < moment + step
                order by at desc limit 1
            ))
            where key = coalesce(%(table)s, key)
        ) totals
        order by moment
        """,
        {"width": width, "table": table},
        lambda rows: [Sizes(*row) for row in rows],
    )
