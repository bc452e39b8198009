"""How long ended jobs are kept, and the statements that remove what has expired."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from stepwell.errors import InvalidInput
from stepwell.queue import checks
from stepwell.queue.db.statement import Statement, nothing, scalar
from stepwell.queue.jobs.states import ENDED

WAKEUPS_KEPT = 30.0
"""For how many seconds after its commit a wake-up can still be read."""

_DEFAULTS = {
    "completed": timedelta(hours=1),
    "cancelled": timedelta(days=7),
    "discarded": timedelta(days=7),
}


@dataclass(frozen=True, kw_only=True)
class Retention:
    """For how long, at least, a job stays in history after it has ended.

    Attributes:
        completed: An hour by default. With 0, completed jobs keep no history.
        cancelled: A week by default.
        discarded: A week by default.
        queues: A different retention for each of these queues. A state that a queue's retention
            leaves out is kept for as long as in other queues.
    """

    completed: checks.Duration | None = None
    cancelled: checks.Duration | None = None
    discarded: checks.Duration | None = None
    queues: Mapping[str, "Retention"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.queues, Mapping) or not all(
            isinstance(own, Retention) and not own.queues for own in self.queues.values()
        ):
            raise InvalidInput(
                "a retention's queues must map names to retentions without queues, "
                'as in {"mail": Retention(completed=60)}'
            )
        self.by_scope()

    def by_scope(self) -> dict[str, float]:
        """Return the seconds to keep jobs, by scope, as the `retention` table stores them.

        A scope is a state, or a state and a queue's name with a space between them.
        """
        scopes = {state: keep.total_seconds() for state, keep in _DEFAULTS.items()} | self._given()
        for queue, own in self.queues.items():
            checks.name("a queue's name", queue)
            scopes |= {f"{state} {queue}": keep for state, keep in own._given().items()}
        return scopes

    def _given(self) -> dict[str, float]:
        return {
            state: checks.seconds(f"retention of {state} jobs", keep)
            for state in ENDED
            if (keep := getattr(self, state)) is not None
        }


def set_retention(retention: Retention) -> Statement[None]:
    scopes = retention.by_scope()
    return Statement(
        """
        with lifted as (delete from {schema}.retention where scope <> all(%(scopes)s::text[]))
        insert into {schema}.retention as stored (scope, keep)
        select scope, make_interval(secs => seconds)
        from unnest(%(scopes)s::text[], %(seconds)s::float8[]) given (scope, seconds)
        order by scope
        on conflict (scope) do update set keep = excluded.keep where stored.keep <> excluded.keep
        """,
        {"scopes": list(scopes), "seconds": list(scopes.values())},
        nothing,
    )


def attach_partition() -> Statement[str | None]:
    return Statement("select {schema}.attach_partition()", {}, scalar)


def width_of(partition: str) -> int:
    """Return the seconds that a partition spans. A partition's name ends with its bounds."""
    *_, starts_at, ends_at = partition.split("_")
    return int(ends_at) - int(starts_at)


def drop_partition() -> Statement[str | None]:
    return Statement("select {schema}.drop_partition()", {}, scalar)


def default_partition(limit: int, start: datetime | None) -> Statement[tuple[int, datetime | None]]:
    """Deletes a batch of expired rows. Returns their number, and the `start` of the next batch."""
    return Statement(
        "select * from {schema}.prune_default_partition(%(n)s, %(start)s)",
        {"n": limit, "start": start},
        lambda rows: (rows[0][0], rows[0][1]),
    )


def published_partition(limit: int, after: int | None) -> Statement[tuple[int, int | None]]:
    """Deletes a batch of rows of an expired partition that is published, and so cannot be dropped.

    Returns their number, and the `after` of the next batch.
    """
    return Statement(
        "select * from {schema}.prune_published_partition(%(n)s, %(after)s)",
        {"n": limit, "after": after},
        lambda rows: (rows[0][0], rows[0][1]),
    )


def key_history() -> Statement[None]:
    return Statement("select {schema}.key_history()", {}, nothing)


def unique_keys(limit: int) -> Statement[int]:
    return Statement("select {schema}.prune_unique_keys(%(n)s)", {"n": limit}, scalar)


def signals(limit: int) -> Statement[int]:
    return Statement("select {schema}.prune_signals(%(n)s)", {"n": limit}, scalar)


def workflows(limit: int) -> Statement[int]:
    return Statement("select {schema}.prune_workflows(%(n)s)", {"n": limit}, scalar)


def join_results(limit: int) -> Statement[int]:
    return Statement("select {schema}.prune_join_results(%(n)s)", {"n": limit}, scalar)


def current_snapshot() -> Statement[str]:
    return Statement("select pg_current_snapshot()::text", {}, scalar)


def wakeups(after: str | None, until: str) -> Statement[int]:
    """Removes the wake-ups that committed between two snapshots."""
    return Statement(
        "select {schema}.prune_wakeups(%(after)s::pg_snapshot, %(until)s::pg_snapshot)",
        {"after": after, "until": until},
        scalar,
    )
