"""Statistics on the schema's tables. Nothing here reads the tables' rows."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from stepwell.queue.db.statement import Schema, Statement

SETTINGS = (
    "autovacuum_enabled",
    "autovacuum_vacuum_threshold",
    "autovacuum_vacuum_scale_factor",
    "autovacuum_vacuum_cost_delay",
    "vacuum_truncate",
)


@dataclass(frozen=True)
class Table:
    """The statistics of one table. History's short partitions count as one, `finished_jobs`."""

    name: str
    churning: bool
    owned: bool
    table_bytes: int
    index_bytes: int
    live_rows: int
    dead_rows: int
    last_vacuum: datetime | None
    seconds_since_vacuum: float | None
    settings: dict[str, str]
    """The vacuum settings in force: the table's own, or else the server's."""

    @property
    def allows_autovacuum(self) -> bool:
        return self.settings["autovacuum_enabled"] == "on"


def read(schema: Schema) -> Statement[list[Table]]:
    return Statement(
        """
        select case when part.name is null then relname::text else 'finished_jobs' end,
               bool_or(churning.name is not null), bool_and(pg_has_role(relowner, 'usage')),
               coalesce(sum(pg_table_size(class.oid)), 0)::bigint,
               coalesce(sum(pg_indexes_size(class.oid)), 0)::bigint,
               sum(pg_stat_get_live_tuples(class.oid))::bigint,
               sum(pg_stat_get_dead_tuples(class.oid))::bigint,
               max(vacuumed), date_part('epoch', clock_timestamp() - max(vacuumed)),
               min((
                   select array_agg(coalesce(
                       option_value, (select setting from pg_settings where name = wanted), 'on'
                   ) order by position)
                   from unnest(%(settings)s::text[]) with ordinality asked (wanted, position)
                   left join pg_options_to_table(reloptions) on option_name = wanted
               ))
        from pg_class class
        cross join greatest(pg_stat_get_last_vacuum_time(class.oid),
                            pg_stat_get_last_autovacuum_time(class.oid)) vacuumed
        left join {schema}.history_partitions part on part.name = relname
        left join {schema}.churning_tables churning on churning.name = relname
        where relnamespace = %(schema)s::regnamespace and relkind = 'r'
        group by 1
        order by 1
        """,
        {"schema": schema.quoted, "settings": list(SETTINGS)},
        lambda rows: [_table(*row) for row in rows],
    )


def _table(*columns: Any) -> Table:
    *known, values = columns
    settings = dict(zip(SETTINGS, values, strict=True))
    for switch in ("autovacuum_enabled", "vacuum_truncate"):
        # PostgreSQL stores a boolean option as it was written, such as "false", "no" or "0".
        is_off = settings[switch].lower().startswith(("f", "n", "of", "0"))
        settings[switch] = "off" if is_off else "on"
    known.append(settings)
    return Table(*known)
