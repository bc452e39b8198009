"""Which programs can have isolated workers, and what the others are told."""

import os
import subprocess
import sys
from dataclasses import dataclass

import pytest

from stepwell import App, ConfigError, Job
from tests.runtime.isolation import isolated_app

SCRIPT = """
import asyncio, os, sys
from stepwell import App, Job

app = App(schema=sys.argv[1])

@app.worker(isolate="process")
def render(job: Job) -> int:
    return os.getpid()

async def main():
    INSIDE
    ref = await render.enqueue()
    async with app.running():
        print((await app.jobs.wait(ref.id, timeout=60)).result != os.getpid())

if GUARD:
    asyncio.run(main())
"""


@pytest.fixture
def script(tmp_path, url, schema):
    def run(guard='__name__ == "__main__"', inside="pass"):
        file = tmp_path / "script.py"
        file.write_text(SCRIPT.replace("GUARD", guard).replace("INSIDE", inside))
        return subprocess.run(
            [sys.executable, file, schema],
            env=os.environ | {"STEPWELL_DATABASE_URL": url},
            capture_output=True,
            text=True,
            timeout=100,
        )

    return run


@pytest.mark.slow
def test_a_script_can_define_and_run_one(script, sql):
    ended = script()
    assert (ended.stdout, ended.stderr) == ("True\n", "")
    assert sql.states() == {"completed": 1}


@pytest.mark.slow
def test_a_script_with_no_guard_is_refused_and_not_run_again(script, sql):
    assert 'render cannot have isolate="process": a child process imports script.py' in (
        script(guard="True").stderr
    )
    assert sql.states() == {"available": 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inside", "message"),
    [
        ('app.worker(name="late", isolate="process")(lambda job: 1)', "late cannot have"),
        ("async def late(job, call_next): ...\n    app.around_run(late)", "main.<locals>.late"),
    ],
    ids=["worker", "middleware"],
)
def test_what_only_the_node_defines_is_refused(script, inside, message):
    assert message in script(inside=inside).stderr


async def test_an_app_that_no_module_holds_is_refused_when_its_node_starts(make_app):
    app = make_app()

    @app.worker(isolate="process")
    def render(job: Job): ...

    with pytest.raises(ConfigError, match=r"render cannot have isolate.*top level of a module"):
        async with app.running():
            pass


@pytest.mark.slow
async def test_a_job_spends_no_attempt_while_no_process_can_start(sandbox, sql, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/nonexistent/python")
    with pytest.raises(ConfigError, match="cannot start a process"):
        await sandbox.perform(isolated_app.where.new())

    assert sql("select state, attempt from jobs") == [("scheduled", 0)]


def test_a_chunk_worker_is_refused():
    @dataclass
    class Row:
        number: int

    with pytest.raises(ConfigError, match="load: a chunk worker cannot take isolate="):

        @App().chunk_worker(Row, size=2, isolate="process")
        def load(jobs): ...
