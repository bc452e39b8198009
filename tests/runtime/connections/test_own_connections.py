import asyncio
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell import App, ConfigError, DatabaseUnavailable, NewJob, StepwellError
from stepwell.queue.db.url import conninfo_of

JOB = NewJob.named("work")
PASSWORD = "hunter2"

FORKING = """
import os, sys
from stepwell import App, NewJob

app = App(sys.argv[1], schema=sys.argv[2])

def enqueue_and_read(name):
    for _ in range(20):
        assert app.jobs.get_sync(app.enqueue_sync(NewJob.named(name)).id).worker == name

enqueue_and_read("before")
for _ in range(3):
    if os.fork() == 0:
        enqueue_and_read("child")
        sys.exit()
enqueue_and_read("beside")
assert [os.wait()[1] for _ in range(3)] == [0, 0, 0]
enqueue_and_read("after")
"""


def test_a_client_survives_fork_in_parent_and_child(url, schema, sql):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING, url, schema]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr) == (0, "")
    assert sql.states() == {"available": 120}


def test_one_app_serves_many_threads_and_event_loops(app, sql):
    async def opened():
        async with app, app:
            return await app.enqueue(JOB)

    calls = [
        lambda: asyncio.run(opened()),
        lambda: asyncio.run(app.enqueue(JOB)),
        lambda: app.enqueue_sync(JOB),
    ]
    with ThreadPoolExecutor(6) as threads:
        refs = list(threads.map(lambda call: call(), calls * 5))
    assert sorted(ref.id for ref in refs) == sql.column("select id from jobs order by id")


async def test_a_blocking_call_works_inside_an_event_loop(app):
    async with app:
        assert (await app.jobs.get(app.enqueue_sync(JOB).id)).worker == "work"


def test_the_url_comes_from_the_environment_at_first_use(url, schema, monkeypatch):
    app = App(schema=schema)
    with pytest.raises(ConfigError, match="no database URL"):
        app.enqueue_sync(JOB)
    monkeypatch.setenv("DATABASE_URL", "not this one")
    monkeypatch.setenv("STEPWELL_DATABASE_URL", url)
    assert app.enqueue_sync(JOB).id == 1


@pytest.mark.parametrize(
    "template",
    [
        "mysql://me:{}@db/shop",
        "postgresql://me:x@{}@db/shop",
        "postgresql://me:{}/x@db/shop",
        "postgresql://me:12/{}@db/shop",
        "postgresql://me:{}%zz@db/shop",
        "postgresql://me:{}@db/shop?colour=red",
        "postgresql://me:{}@db/shop\0",
    ],
)
def test_a_malformed_url_is_refused_without_its_password(template):
    with pytest.raises(ConfigError, match="URL is not valid") as refusal:
        conninfo_of(template.format(PASSWORD))
    assert PASSWORD not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    ("extra", "kind"), [("", DatabaseUnavailable), ("&connect_timeout=soon", ConfigError)]
)
def test_a_url_that_leads_nowhere_is_explained_without_its_password(tmp_path, extra, kind):
    app = App(f"postgresql+psycopg://me:{PASSWORD}@/shop?host={tmp_path}{extra}")
    with pytest.raises(kind) as refusal:
        app.enqueue_sync(JOB)
    assert "\n" not in str(refusal.value)
    assert PASSWORD not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    "settings",
    [
        {"schema": "s" * 64},
        {"schema": "pg_jobs"},
        {"queues": ["mail"]},
        {"lease": 0},
        {"poll": 60},
        {"pool": 0},
        {"imports": "shop.mail"},
        {"retention": 60},
    ],
)
def test_a_wrong_setting_is_refused_by_name(settings):
    with pytest.raises(StepwellError, match=next(iter(settings))):
        App(**settings)
