"""The plugin as a project meets it: found by its entry point, in a pytest of its own."""

import re
import sys
from pathlib import Path

import psycopg
import pytest

MANUAL = Path(__file__).parents[2] / "docs" / "testing.md"
NO_ASYNC = ("-p", "no:asyncio", "-p", "no:anyio")


@pytest.fixture(autouse=True)
def _no_named_server(monkeypatch):
    monkeypatch.delenv("STEPWELL_TEST_URL", raising=False)


@pytest.fixture
def manual(pytester):
    """A sample that does not start with a file's name continues the one before it."""
    name = None
    for sample in re.findall(r"```\w+\n(.*?)```", MANUAL.read_text(), re.S):
        if named := re.match(r"# (\S+)\n", sample):
            name = named[1]
        with (pytester.path / name).open("a") as file:
            file.write(sample + "\n\n")


def test_the_manual_passes_in_parallel_and_ignores_database_url(pytester, manual, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "not a URL")
    monkeypatch.setenv("STEPWELL_DATABASE_URL", "not a URL")
    pytester.runpytest_subprocess("-n2", "-Werror").assert_outcomes(passed=9)


@pytest.mark.slow
def test_the_manual_passes_strict_mypy(pytester, manual):
    assert pytester.run(sys.executable, "-m", "mypy", "--strict", ".").ret == 0


@pytest.mark.slow
def test_under_anyio_on_a_named_server_nothing_is_left_behind(pytester, url, monkeypatch):
    pytester.makepyfile("""
        import pytest
        from stepwell import App

        app = App()

        @app.worker
        def divide(job, by: int):
            return 1 / by

        @pytest.fixture
        def stepwell_app():
            return app

        @pytest.fixture
        def anyio_backend():
            return "asyncio"

        @pytest.mark.anyio
        @pytest.mark.parametrize("by", [1, 0])
        async def test_dividing(stepwell, by):
            print("schema", stepwell.schema, "at", stepwell.url)
            assert (await divide.enqueue(by)).id == 1
            await stepwell.drain()
    """)
    monkeypatch.setenv("STEPWELL_TEST_URL", "the option comes first")
    result = pytester.runpytest_subprocess("-p", "no:asyncio", "-s", f"--stepwell-url={url}")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines([">*return 1 / by", "E*ZeroDivisionError*"])
    used = re.findall(rf"schema (\w+) at {re.escape(url)}", result.stdout.str())
    assert len(set(used)) == 2
    with psycopg.connect(url) as conn:
        left = conn.execute("select from pg_namespace where nspname = any(%s)", [used])
        assert left.rowcount == 0


@pytest.mark.parametrize(
    ("target", "advice"),
    [
        ("", "*set stepwell_app = MODULE:APP*"),
        ("absent.jobs:app", '*no module "absent.jobs"*pythonpath*'),
        ("os:sep", "*must be a stepwell App, not str*"),
    ],
)
def test_a_wrong_app_is_explained(pytester, url, target, advice):
    pytester.makeini(f"[pytest]\nstepwell_app = {target}\nstepwell_url = {url}")
    pytester.makepyfile("def test_it(stepwell): ...")
    result = pytester.runpytest_inprocess(*NO_ASYNC, "-p", "no:timeout")
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines([advice])


def test_a_project_that_does_not_use_it_loads_the_plugin_alone(pytester):
    pytester.makepyfile("""
        import sys, threading

        def test_it():
            loaded = [m for m in sys.modules if m.startswith(("stepwell.testing.", "httpx"))]
            assert loaded == []
            assert threading.active_count() == 1
    """)
    pytester.runpytest_subprocess(*NO_ASYNC).assert_outcomes(passed=1)
