"""Emptying a schema between tests."""

import re

from stepwell.queue.db.migration import bundled
from stepwell.queue.db.statement import Routine, Schema, Statement, column, nothing
from stepwell.runtime.app import App, core_of
from stepwell.runtime.connections.caller import SyncConn, follow_sync

# The rows of these tables describe the schema itself.
_KEPT = {"installed_functions", "churning_tables", "retention"}

# A partition is emptied with its parent. The size tells which tables have ever had a row.
_USED_TABLES = """
select relname::text from pg_class
where relnamespace = (select oid from pg_namespace where nspname = %(schema)s)
  and relname = any(%(tables)s::name[]) and not relispartition
  and (relkind = 'p' or relkind = 'r' and pg_relation_size(oid) > 0)
"""


def clear(app: App, conn: SyncConn) -> None:
    """Delete all jobs, runs and whatever else the app has stored, in the transaction of `conn`."""
    database = core_of(app).database
    follow_sync(conn, database.schema, _clearing(database.schema))
    database.clear_caches()


def own_tables() -> set[str]:
    """The names come from the migrations, since the schema may hold the program's tables too."""
    migrations = "\n".join(step.sql for step in bundled())
    return set(re.findall(r"^create (?:unlogged )?table (\w+) \(", migrations, re.M))


def _clearing(schema: Schema) -> Routine[None]:
    wanted = {"schema": schema.name, "tables": sorted(own_tables() - _KEPT)}
    tables = yield Statement(_USED_TABLES, wanted, column)
    for table in tables:  # For a test's few rows, this is far quicker than TRUNCATE.
        yield Statement(f'delete from {{schema}}."{table}"', {}, nothing)
