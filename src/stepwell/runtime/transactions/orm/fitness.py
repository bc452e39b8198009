"""Whether an ORM's connection can carry a job's transaction. Each engine is examined once."""

import math
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from stepwell.errors import ConfigError
from stepwell.queue.db.statement import Rows, Schema, Statement
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.transactions.pool import FitEngine

# A copy or a standby has the same system identifier, but not the same start time.
_IDENTITY = """
(select extract(epoch from pg_postmaster_start_time())::text || ' ' || oid::text
 from pg_database where datname = current_database())
"""

# An engine may log in as one role and switch to another. Either may finish the job. The schema may
# hold the application's tables too, so only some of stepwell's own are looked at.
_ON_ENGINE = f"""
select {_IDENTITY}, current_database()::text, session_user::text, (
    select role::text
    from unnest(array[current_user, session_user]) role, pg_namespace space
    where space.nspname = %(schema)s::text and has_schema_privilege(role, space.oid, 'usage')
      and not exists (
        select from pg_class, unnest(array['select', 'insert', 'update', 'delete']) privilege
        where relnamespace = space.oid
          and relname in ('live_jobs', 'finished_jobs', 'recorded_outcomes')
          and not has_table_privilege(role, pg_class.oid, privilege)
      )
    limit 1
), (
    select setting::float8 / 1000 from pg_settings
    where name = 'idle_in_transaction_session_timeout'
)
"""

# These are the rules of pg_terminate_backend, for the two roles that the rescuer tries.
_ON_NODE = f"""
select {_IDENTITY}, current_database()::text, current_user::text,
    exists (
        select from pg_roles ours, pg_roles theirs
        where ours.rolname in (current_user, session_user) and theirs.rolname = %(role)s
          and (ours.rolsuper or not theirs.rolsuper and (
            pg_has_role(ours.oid, theirs.oid, 'usage')
            or pg_has_role(ours.oid, 'pg_signal_backend', 'usage')
          ))
    )
"""


class _Engine(NamedTuple):
    identity: str
    database: str
    role: str
    finishing_role: str | None
    idle_limit: float


class _Node(NamedTuple):
    identity: str
    database: str
    role: str
    may_end_sessions: bool


async def examine(
    description: str,
    schema: Schema,
    on_engine: Callable[[Statement[_Engine]], Awaitable[_Engine]],
    node: Runner,
) -> FitEngine:
    """Raise `ConfigError` if the engine is not fit."""
    examination = Statement(_ON_ENGINE, {"schema": schema.name}, _read_engine)
    theirs = await on_engine(examination)
    ours = await node.run(Statement(_ON_NODE, {"role": theirs.role}, _read_node))
    if theirs.identity != ours.identity:
        await on_engine(examination)  # This fails if the server has restarted in between.
        where = " on another server" if theirs.database == ours.database else ""
        raise ConfigError(
            f'{description} is connected to another database, "{theirs.database}"{where}. Its '
            f'writes can commit with a job only in the database of the jobs, "{ours.database}"'
        )
    if theirs.finishing_role is None:
        raise ConfigError(
            f'the role "{theirs.role}" of {description} cannot finish jobs: grant it USAGE on the '
            f"schema {schema.quoted} and its sequences, and SELECT, INSERT, UPDATE and DELETE on "
            "its tables"
        )
    if not ours.may_end_sessions:
        raise ConfigError(
            f'the nodes\' role "{ours.role}" may not end sessions of "{theirs.role}", the role of '
            f"{description}, so a frozen node would keep its locks: use one role for both, or "
            f'grant "{theirs.role}" or pg_signal_backend to "{ours.role}"'
        )
    return FitEngine(theirs.finishing_role, theirs.idle_limit or math.inf)


def _read_engine(rows: Rows) -> _Engine:
    return _Engine(*rows[0])


def _read_node(rows: Rows) -> _Node:
    return _Node(*rows[0])
