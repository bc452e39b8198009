"""What adding "stepwell.django" to INSTALLED_APPS sets up."""

from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.db import connections
from django.db.backends.signals import connection_created
from django.db.models.signals import pre_migrate

from stepwell.django import schema
from stepwell.django.database import problem_with
from stepwell.django.discovery import import_jobs
from stepwell.django.project import database
from stepwell.django.task_settings import import_backends


class StepwellConfig(AppConfig):
    name = "stepwell.django"
    label = "stepwell"
    verbose_name = "Stepwell"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        database.note_main_thread()
        checks.register(_check_database)
        pre_migrate.connect(schema.migrate_if_migrations_are_off, sender=self)
        connection_created.connect(_on_connection)
        _on_connection(connections[database.alias])  # Another app may have connected already.
        import_backends()
        import_jobs()


def _check_database(**_: Any) -> list[Any]:
    problem = problem_with(connections[database.alias])
    return [checks.Error(problem, id="stepwell.E001")] if problem else []


def _on_connection(connection: Any, **_: Any) -> None:
    if connection.alias == database.alias:
        database.note_connection(connection)
        schema.include_in_flush(connection)
