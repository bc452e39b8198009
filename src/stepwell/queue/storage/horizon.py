"""The horizon: vacuum can remove only the rows that died before it."""

from dataclasses import dataclass
from typing import Literal

from stepwell.queue.db.statement import Rows, Statement

Kind = Literal["transaction", "standby", "replication slot", "prepared transaction"]
KINDS: tuple[Kind, ...] = ("transaction", "standby", "replication slot", "prepared transaction")

# A condition on pg_stat_activity. A writer in another database counts too, since its transaction id
# holds back every snapshot in this database.
HOLDS_HORIZON = """
    pid <> pg_backend_pid() and pid not in (select pid from pg_stat_progress_vacuum)
    and (backend_xid is not null
         or backend_xmin is not null and coalesce(datname = current_database(), true))
"""


@dataclass(frozen=True)
class Holder:
    kind: Kind
    name: str
    """A process id, or the name of a replication slot or of a prepared transaction."""
    application: str | None
    age: int
    """By how many transactions this holder keeps the horizon back."""
    seconds: float | None
    """The age of the holder's transaction.

    It is None for slots and standbys, and for other roles' sessions without pg_read_all_stats.
    """


@dataclass(frozen=True)
class Horizon:
    present: int
    """Every transaction that has ended has a lower id."""
    holders: list[Holder]
    """Everything that keeps the horizon back, oldest first."""

    @property
    def lag(self) -> int:
        """How many transactions the horizon is behind the present."""
        return max((holder.age for holder in self.holders), default=0)

    def has_passed(self, xid: int) -> bool:
        return self.present - self.lag >= xid


def read() -> Statement[Horizon]:
    # A slot that is in use is reported as its standby.
    return Statement(
        f"""
        select pg_snapshot_xmax(pg_current_snapshot())::text::bigint, holder.*
        from (select) always left join (
            select case when pid in (select pid from pg_stat_replication) then 'standby'
                        else 'transaction' end,
                   pid::text, nullif(application_name, ''),
                   greatest(age(backend_xmin), age(backend_xid)),
                   date_part('epoch', clock_timestamp() - xact_start)
            from pg_stat_activity
            where {HOLDS_HORIZON}
            union all
            select case when pid is null then 'replication slot' else 'standby' end,
                   coalesce(pid::text, slot_name), nullif(application_name, ''), age(xmin), null
            from pg_replication_slots left join pg_stat_activity on pid = active_pid
            where xmin is not null
            union all
            select 'prepared transaction', gid, null, age(transaction),
                   date_part('epoch', clock_timestamp() - prepared)
            from pg_prepared_xacts
        ) holder (kind, name, application, age, seconds) on true
        order by age desc, seconds desc nulls last
        """,
        {},
        _read,
    )


def _read(rows: Rows) -> Horizon:
    return Horizon(rows[0][0], [Holder(*row[1:]) for row in rows if row[1] is not None])
