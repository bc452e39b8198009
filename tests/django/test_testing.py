"""A project's tests. The files in `project/cases` are run by Django's own runner."""

import re

import pytest

from stepwell import App


@pytest.fixture(autouse=True)
def real_database(project):
    """It is ready to take jobs, by its settings and by every variable, and must get none."""
    App(project.sql.url).migrate_sync()
    project.env["STEPWELL_DATABASE_URL"] = project.env["DATABASE_URL"] = project.sql.url
    project.env["STEPWELL_LISTEN_URL"] = "not a URL, which a node would refuse"
    project.add("settings.py", "DATABASES['default']['CONN_MAX_AGE'] = 600")
    yield
    assert project.sql.states() == {}
    ours = (
        "select datname from pg_database where starts_with(datname, 'test_' || current_database())"
    )
    assert project.sql(ours) == []


def run_cases(project, *words):
    shown = project.manage("test", "--noinput", *words)
    assert re.search(r"^Ran [1-9]\d* tests? .*\n\nOK$", shown, re.MULTILINE), shown


def test_joining_isolation_and_the_sandbox(project):
    run_cases(project, "cases.joining", "cases.own_transaction", "cases.isolation", "cases.sandbox")


@pytest.mark.slow
def test_in_parallel_with_a_pool_and_no_migrations(project):
    project.add(
        "settings.py",
        """
        DATABASES["default"].update(CONN_MAX_AGE=0, TEST={"MIGRATE": False})
        DATABASES["default"]["OPTIONS"]["pool"] = {"min_size": 1, "max_size": 4}
        """,
    )
    run_cases(project, "--parallel", "2", "cases.isolation", "cases.nodes")


@pytest.mark.slow
def test_a_run_that_makes_no_test_database_reaches_none(project):
    project.add(
        "cases/plain.py",
        """
        import unittest
        from shop.jobs import write
        from stepwell import ConfigError

        with unittest.TestCase().assertRaisesRegex(ConfigError, "no test database"):
            write.enqueue_sync("while tests are collected")

        class Plain(unittest.TestCase):
            def test_enqueue(self):
                with self.assertRaisesRegex(ConfigError, "no test database"):
                    write.enqueue_sync("a")
        """,
    )
    run_cases(project, "cases.plain", "cases.isolation.NoDatabase")


@pytest.mark.slow
def test_under_pytest_django(project):
    project.add(
        "test_shop.py",
        """
        import atexit
        import pytest
        from cases.sandbox import RolledBack as TestWithDjangosClass
        from django.db import connection
        from shop.jobs import write, write_async
        from shop.models import Note
        from stepwell import App, ConfigError
        from stepwell.django import app

        with pytest.raises((RuntimeError, ConfigError)):
            write.enqueue_sync("while tests are collected")

        @atexit.register
        def after_the_tests():
            for conn in (None, connection):
                with pytest.raises((RuntimeError, ConfigError)):
                    app.enqueue_sync(write.new("too late"), conn=conn)
            print("refused at the exit")

        BOTH = [pytest.mark.django_db, pytest.mark.django_db(transaction=True)]

        @pytest.mark.parametrize("_", [pytest.param(0, marks=mark) for mark in BOTH * 2])
        def test_the_fixture(stepwell, _):
            Note.objects.create(text="first")
            write.enqueue_sync("a"), write_async.enqueue_sync("b")
            assert [each.value for each in stepwell.drain_sync().attempts] == [2, 3]
            assert [job.args["text"] for job in app.jobs.list_sync()] == ["b", "a"]

        def test_the_fixture_before_db(stepwell, db):
            assert stepwell.perform_sync(write.new("a")) == 1

        class TestAnotherApp:
            @pytest.fixture
            def stepwell_app(self):
                return App()

            def test_it_keeps_a_schema_of_its_own(self, stepwell):
                assert stepwell.schema.startswith("stepwell_test_")

        def test_with_no_mark():
            with pytest.raises(RuntimeError, match="django_db"):
                write.enqueue_sync("a")
        """,
    )
    project.env["STEPWELL_TEST_URL"] = project.sql.url
    project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    plugins = ["-p", "pytest_django.plugin", "-p", "pytest_stepwell"]
    shown = project.python("-m", "pytest", *plugins, "--ds", "settings", "test_shop.py")
    assert "refused at the exit" in shown
