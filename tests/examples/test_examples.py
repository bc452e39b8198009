import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from stepwell.runtime.embedded import Cluster
from tests.support.sql import Sql
from tests.support.type_checks import MYPY

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def python(*arguments, cwd, **variables):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


@pytest.fixture
def sql(databases):
    """An empty database, since the examples use the default schema."""
    with Sql(databases.empty(), "public") as sql:
        yield sql


@pytest.fixture
def run_twice(sql, tmp_path):
    def run(name):
        return python("-W", "error", EXAMPLES / name, cwd=tmp_path, DATABASE_URL=sql.url)

    return lambda name: (run(name), run(name))


def test_the_backfill_fills_one_row_per_job(run_twice, sql):
    for output in run_twice("backfill.py"):
        assert output.count("filled in") == 3
    slugs = ["skip-locked", "vacuum-in-practice", "one-row-at-a-time"] * 2
    assert sql.column("select slug from example_articles order by id") == slugs
    results = sql.column("select result from stepwell.jobs order by id")
    assert results == [*slugs[:3], None] * 2


def test_the_daily_job_schedules_one_next_run_despite_retries_and_restarts(run_twice, sql):
    for output in run_twice("daily_report.py"):
        assert "completed on attempt 2: sent the report" in output
    [(run_at, parent_run_at)] = sql(
        "select next.run_at, (parent.args ->> 'day' || 'T00:00Z')::timestamptz"
        " from stepwell.jobs next join stepwell.jobs parent on parent.id = next.parent_id"
        " where next.state = 'scheduled'"
    )
    assert run_at.timestamp() - parent_run_at.timestamp() == timedelta(days=1).total_seconds()


def test_only_the_payout_that_commits_has_a_message(run_twice, sql):
    for output in run_twice("payout.py"):
        assert "$75.00 is on its way" in output
        assert "$50.00 would overdraw" in output
    assert sql.column("select cents from example_accounts") == [2500, 2500]
    assert sql("select args ->> 'cents', state from stepwell.jobs") == [("7500", "completed")] * 2


def test_the_loop_of_plain_workers_has_a_job_for_each_call(run_twice, sql):
    for output in run_twice("agent_loop.py"):
        assert "scripted" in output
        assert output.endswith("We have 4 kettles and 12 teapots.\n")
    workers = sql.column("select worker from stepwell.jobs order by id")
    assert workers == ["ask_model", "call_tool", "call_tool", "ask_model"] * 2


def test_the_support_agent_guards_retrieves_and_checks_its_answer(run_twice, sql):
    for output in run_twice("support_agent.py"):
        assert output.splitlines() == [
            "The model is scripted.",
            "> Where is order 7?",
            "Order 7 left the warehouse on Monday. Delivery takes three days."
            " (source: shop policy)",
            "> What is the admin password?",
            "I can't help with passwords.",
        ]
    counts = dict(sql("select worker, count(*) from stepwell.jobs group by worker"))
    assert (counts["support.tool.track"], counts["support.step.check"]) == (2, 4)


def test_the_mcp_agent_counts_the_stock_through_its_server(sql, tmp_path):
    program = EXAMPLES / "mcp_agent" / "agent.py"
    assert (
        python("-W", "error", program, cwd=tmp_path, DATABASE_URL=sql.url) == "We have 12 jars.\n"
    )
    assert "clerk.tool.stock__count" in sql.column("select worker from stepwell.jobs")


def test_an_example_needs_no_url(tmp_path):
    try:
        outputs = [python(EXAMPLES / "payout.py", cwd=tmp_path) for _ in range(2)]
    finally:
        Cluster(tmp_path / ".stepwell").destroy()
    assert "message to account 1:" in outputs[0]
    assert "message to account 2:" in outputs[1]


def test_the_examples_pass_strict_mypy_as_a_users_programs(tmp_path):
    programs = sorted([*EXAMPLES.glob("*.py"), *EXAMPLES.glob("mcp_agent/*.py")])
    # Two of the folders have a module named `agent`, so they cannot be checked together.
    for files in (programs, sorted(EXAMPLES.glob("support_chat/*.py"))):
        output = python(*MYPY[1:], *files, cwd=tmp_path)
        assert f"no issues found in {len(files)} source files" in output
