"""Whether history's partitions are dropped when they expire, and which sessions prevent that."""

from dataclasses import dataclass

from stepwell.queue.db.statement import Statement, scalar


@dataclass(frozen=True)
class HistoryReader:
    pid: int
    application: str | None
    seconds: float | None
    """The transaction's age, or None for another role's session without pg_read_all_stats."""


def overdue() -> Statement[float]:
    """Returns the seconds since the oldest partition expired, or 0 if none is left to drop."""
    return Statement(
        """
        select greatest(date_part('epoch', clock_timestamp() - min(ends_at)), 0)
        from {schema}.history_partitions where not {schema}.history_is_published()
        """,
        {},
        scalar,
    )


def published_without_key() -> Statement[bool]:
    """Whether history is published before the leader has given it its primary key."""
    return Statement(
        "select 1 from {schema}.unkeyed_partitions where {schema}.history_is_published() limit 1",
        {},
        bool,
    )


def readers(schema_name: str) -> Statement[list[HistoryReader]]:
    """Returns the sessions that keep a partition from being dropped.

    A session that is idle in its transaction may hold a lock but no snapshot, so the horizon's
    holders need not include it.
    """
    return Statement(
        """
        select pid, nullif(application_name, ''), date_part('epoch', clock_timestamp() - xact_start)
        from pg_stat_activity
        where datname = current_database() and (application_name = 'pg_dump' or pid in (
            select pid from pg_locks
            where granted and relation = to_regclass(quote_ident(%(schema)s) || '.finished_jobs')
        ))
        order by xact_start
        """,
        {"schema": schema_name},
        lambda rows: [HistoryReader(*row) for row in rows],
    )
