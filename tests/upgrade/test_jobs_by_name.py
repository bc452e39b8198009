"""Jobs by name and unique keys, while a release and today's code share a database."""

import pytest

from stepwell import App
from tests.support.nodes import NodeProcess
from tests.support.sql import Sql
from tests.support.workers import publish
from tests.upgrade.programs import greeter

pytestmark = pytest.mark.slow


@pytest.fixture
def sql(idle, databases):
    with Sql(databases.copy(idle.url), "stepwell") as sql:
        yield sql


def test_the_releases_keys_hold_through_the_upgrade_and_a_rename(release, sql):
    stored = release.run(sql.url, "-m", greeter.__name__)
    app = App(sql.url)
    welcome = app.worker(name="welcome", aliases=["greet"], unique=True)(greeter.greet.function)
    app.migrate_sync()
    ada = welcome.enqueue_sync(greeter.Guest(name="Ada"))
    publish(app)
    bo = sql.value("""select enqueue('welcome', '{"guest": {"name": "Bo"}, "lang": "en"}')""")

    assert stored == f"{ada.id} {bo}\n" == release.run(sql.url, "-m", greeter.__name__)


def test_the_releases_node_runs_a_job_whose_worker_is_not_published(release, sql, tmp_path):
    app = App(sql.url)
    app.migrate_sync()
    job_id = sql.value("""select enqueue('greet', '{"guest": {"name": "Ada"}}')""")
    command = release.command("-m", "stepwell", "worker", f"{greeter.__name__}:app")
    node = NodeProcess(command, release.environment(sql.url), tmp_path / "log", sql)
    try:
        assert app.jobs.wait_sync(job_id, 60).result == "Hello, Ada"
    finally:
        node.kill()
