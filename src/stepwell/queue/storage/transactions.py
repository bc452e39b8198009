"""The open transactions that hold vacuum back, and whose they are."""

from dataclasses import dataclass, replace

from stepwell.queue.db.statement import Rows, Statement
from stepwell.queue.storage.horizon import HOLDS_HORIZON
from stepwell.queue.storage.query_text import without_values

MOST = 10
LEAST_SECONDS = 1


@dataclass(frozen=True)
class OpenTransaction:
    pid: int
    user: str | None
    database: str | None
    application: str | None
    visible: bool
    """Whether this role may see the rest. For another role's, it needs `pg_read_all_stats`."""
    address: str | None
    """The client's address and port, or `local socket`."""
    state: str | None
    seconds: float | None
    query: str | None
    """The present or last statement, with ? for each value, and cut if it is long."""


@dataclass(frozen=True)
class OpenTransactions:
    oldest: list[OpenTransaction]
    total: int


def read() -> Statement[OpenTransactions]:
    """Leaves out those that have only just begun, which on a busy server are never the same."""
    return Statement(
        f"""
        select count(*) over (), pid, usename::text, datname::text, nullif(application_name, ''),
               backend_start is not null,
               case client_port when -1 then 'local socket'
                                else host(client_addr) || ' port ' || client_port end,
               state, date_part('epoch', clock_timestamp() - xact_start),
               case when backend_start is not null then nullif(left(query, 10000), '') end
        from pg_stat_activity
        where {HOLDS_HORIZON} and pid not in (select pid from pg_stat_replication)
          and (xact_start > clock_timestamp() - interval '{LEAST_SECONDS} s') is not true
        order by greatest(age(backend_xmin), age(backend_xid)) desc, xact_start, pid
        limit {MOST}
        """,
        {},
        _read,
    )


def _read(rows: Rows) -> OpenTransactions:
    found = [OpenTransaction(*row[1:]) for row in rows]
    return OpenTransactions(
        [replace(each, query=each.query and without_values(each.query)) for each in found],
        rows[0][0] if rows else 0,
    )
