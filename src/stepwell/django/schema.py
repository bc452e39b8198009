"""Stepwell's schema under Django's `migrate` and `flush`."""

from typing import Any

from django.db import connections, transaction
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.operations.base import Operation

from stepwell import ConfigError
from stepwell.django.database import problem_with
from stepwell.django.project import app, database


class UpdateSchema(Operation):
    """Applies whichever of the installed release's migrations the schema lacks.

    Each release that changes the SQL has a Django migration with this operation, so that `migrate`
    and its `--check` see the change. `versions` records which SQL that was, for a test to compare.
    """

    def __init__(self, **versions: int) -> None:
        self.versions = versions

    def describe(self) -> str:
        return "Create stepwell's schema, or bring it up to date"

    def state_forwards(self, app_label: str, state: Any) -> None:
        """No model stands for stepwell's tables."""

    def database_forwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        # The setting says where the jobs are, so a router is not asked.
        if schema_editor.connection.alias != database.alias:
            return
        if schema_editor.collect_sql:
            schema_editor.collected_sql.append(app.migration_sql())
        else:
            _migrate(schema_editor.connection)

    def database_backwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        """There is no downgrade, and the jobs stay."""


def migrate_if_migrations_are_off(using: str, **_: Any) -> None:
    """Projects turn migrations off to start their tests sooner, and still need the schema."""
    if using == database.alias and MigrationLoader.migrations_module("stepwell")[0] is None:
        with transaction.atomic(using):
            _migrate(connections[using])


def include_in_flush(connection: Any) -> None:
    """Have `flush`, which also ends each `TransactionTestCase`, empty stepwell's tables too.

    Django has no signal for this: some flushes send `post_migrate`, and others send nothing.
    """
    if problem_with(connection) or "execute_sql_flush" in vars(connection.ops):
        return
    flush_djangos_tables = connection.ops.execute_sql_flush

    def flush(statements: list[str]) -> None:
        # Few processes flush, and the import takes time.
        from stepwell.testing import clear

        with transaction.atomic(connection.alias):
            flush_djangos_tables(statements)
            clear(app, connection)

    connection.ops.execute_sql_flush = flush


def _migrate(connection: Any) -> None:
    if problem := problem_with(connection):
        raise ConfigError(problem)
    app.migrate_sync(conn=connection)
