"""The server's settings that storage depends on, and its limits on connections."""

from dataclasses import dataclass
from typing import Literal

from stepwell.queue.db.statement import Statement, scalar


@dataclass(frozen=True)
class ConnectionLimit:
    scope: Literal["server", "database", "role"]
    used: int
    limit: int


def settings_off() -> Statement[list[str]]:
    """Returns the names of the settings that autovacuum needs and that are off."""
    return Statement(
        """
        select array(select name from pg_settings
                     where name in ('autovacuum', 'track_counts') and setting = 'off')
        """,
        {},
        scalar,
    )


def connection_limits() -> Statement[list[ConnectionLimit]]:
    """Returns the server's connection limit, then any limits on this database and this role."""
    return Statement(
        """
        with clients as (
            select datname, usename from pg_stat_activity
            where datid is not null and usesysid is not null
        )
        select 'server', (select count(*) from clients),
               sum(setting::integer * case name when 'max_connections' then 1 else -1 end)
        from pg_settings
        where name in ('max_connections', 'superuser_reserved_connections', 'reserved_connections')
        union all
        select 'database', (select count(*) from clients where datname = current_database()),
               datconnlimit
        from pg_database where datname = current_database() and datconnlimit >= 0
        union all
        select 'role', (select count(*) from clients where usename = session_user), rolconnlimit
        from pg_roles where rolname = session_user and rolconnlimit >= 0
        """,
        {},
        lambda rows: [ConnectionLimit(*row) for row in rows],
    )
