"""The schema under Django's commands. `tests/upgrade` begins with the schemas of releases."""

import ast
from pathlib import Path

import pytest

import stepwell
from stepwell.queue.db.migration import bundled


def test_the_last_django_migration_is_for_todays_sql():
    last = max(Path(stepwell.__file__).parent.glob("django/migrations/0*.py"))
    [versions] = [
        {keyword.arg: keyword.value.value for keyword in node.keywords}
        for node in ast.walk(ast.parse(last.read_text()))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "UpdateSchema"
    ]
    assert versions == {step.layer: step.version for step in bundled()}, (
        f"put these versions in {last.name}, or, if that has been released, in a new migration"
    )


@pytest.mark.slow
def test_djangos_commands_know_the_schema_on_the_chosen_alias(project):
    project.add(
        "settings.py",
        """
        DATABASES["jobs"] = DATABASES["default"]
        DATABASES["default"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": "other.sqlite3"}
        STEPWELL = {"database": "jobs", "schema": "odd % name"}

        class OnlyDefault:
            def allow_migrate(self, db, app_label, **hints):
                return db == "default"

        DATABASE_ROUTERS = [OnlyDefault()]
        """,
    )
    shown = project.run("""
        from django.core.management import call_command
        from django.db import transaction
        from shop.jobs import write
        from stepwell.django import app

        def is_behind():
            try:
                call_command("migrate", "--check", "--plan", database="jobs")
            except SystemExit:
                return True

        call_command("makemigrations", "--check", "--dry-run")
        call_command("migrate")
        assert is_behind()
        with open("script.sql", "w") as file:
            call_command("sqlmigrate", "stepwell", "0001", database="jobs", stdout=file)
        assert app.migration_sql() in open("script.sql").read()
        call_command("migrate", database="jobs")
        assert not is_behind() and app.migrate_sync() == []

        for alias in ("default", "jobs"):
            with transaction.atomic(alias):
                write.enqueue_sync(alias)
                transaction.set_rollback(True, alias)
        call_command("migrate", "stepwell", "zero", database="jobs")
        call_command("migrate", database="jobs")
        call_command("flush", interactive=False)
        assert [job.args for job in app.jobs.list_sync()] == [{"text": "default"}]

        call_command("flush", interactive=False, database="jobs")
        assert app.jobs.list_sync() == [] and app.migrate_sync() == []
    """)
    assert "Create stepwell's schema, or bring it up to date" in shown
