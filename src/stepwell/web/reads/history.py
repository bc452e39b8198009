"""How many jobs history holds in each state."""

from dataclasses import dataclass

from stepwell.queue.db.statement import Statement, scalar
from stepwell.queue.jobs.states import ENDED, State
from stepwell.runtime.connections.database import Database

MOST_COUNTED = 200_000


@dataclass(frozen=True)
class History:
    counts: dict[State, int]
    exact: bool


async def count(database: Database) -> History:
    """Counts the ended jobs by state.

    The short partitions hold mostly completed jobs. When they are large, their estimated rows are
    all counted as completed.
    """
    estimate = await database.run(_rows_in_short_partitions(database.schema.quoted))
    exact = estimate <= MOST_COUNTED
    tables = ["finished_jobs"] if exact else ["finished_jobs_default", "finished_jobs_held"]
    counts = await database.run(_by_state(tables))
    if not exact:
        counts["completed"] += estimate
    return History(counts, exact)


def _rows_in_short_partitions(quoted_schema: str) -> Statement[int]:
    return Statement(
        """
        select coalesce(sum(greatest(pg_stat_get_live_tuples(oid), reltuples)), 0)::bigint
        from {schema}.history_partitions join pg_class on relname = name
        where relnamespace = %(schema)s::regnamespace
        """,
        {"schema": quoted_schema},
        scalar,
    )


def _by_state(tables: list[str]) -> Statement[dict[State, int]]:
    states = " union all ".join(f"select state from {{schema}}.{table}" for table in tables)
    return Statement(
        f"select state, count(*) from ({states}) ended group by state",
        {},
        lambda rows: dict.fromkeys(ENDED, 0) | {row[0]: row[1] for row in rows},
    )
