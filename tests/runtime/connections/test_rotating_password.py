import logging
import traceback
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from stepwell import App, ConfigError, DatabaseUnavailable, Job, NewJob
from stepwell.runtime.doctor.examination import examine
from stepwell.testing import Sandbox
from tests.support.postgres import private_cluster
from tests.support.waiting import until, until_sync

JOB = NewJob.named("work")
SECRET = "tok'en \\ hunter2"


class Vault:
    """Gives the role a new password on demand, and ends the sessions that used the old one."""

    def __init__(self, admin, url):
        self._admin = admin
        self.url = url
        self.password = SECRET
        self.rotate()

    def rotate(self):
        self.password += "+"
        change = psycopg.sql.SQL("alter role shop password {}").format(self.password)
        self._admin.execute(change)
        self._admin.execute(
            "select pg_terminate_backend(pid, 5000) from pg_stat_activity where usename = 'shop'"
        )

    def refuses_strangers(self):
        try:
            psycopg.connect(self.url).close()
        except psycopg.OperationalError:
            return True
        return False


@pytest.fixture(scope="module")
def vault():
    with (
        private_cluster(fsync="off") as cluster,
        psycopg.connect(cluster.url, autocommit=True) as admin,
    ):
        admin.execute("create role shop login; grant create on database postgres to shop")
        [(rules,)] = admin.execute("show hba_file")
        Path(rules).write_text("local all shop scram-sha-256\nlocal all all trust\n")
        admin.execute("select pg_reload_conf()")
        vault = Vault(admin, make_conninfo(cluster.url, user="shop", password="outdated"))
        until_sync(vault.refuses_strangers)
        App(vault.url, password=lambda: vault.password).migrate_sync()
        yield vault


@pytest.mark.slow
async def test_every_kind_of_connection_asks_for_the_current_password(vault, caplog):
    caplog.set_level(logging.DEBUG)
    app = App(vault.url, password=lambda: vault.password, listen_url=vault.url, lease=3, poll=0.1)

    @app.worker
    async def writes(job: Job) -> None:
        await job.save_checkpoint(1)
        await job.transaction()

    @app.worker
    def writes_plain(job: Job) -> None:
        job.transaction_sync()

    async with app.running() as node:
        vault.rotate()
        for ref in (writes.enqueue_sync(), await writes_plain.enqueue()):
            assert (await app.jobs.wait(ref.id, timeout=30)).state == "completed"
        await until(lambda: node.health().ok and not node.health().warnings)
    assert (await examine(app))[-1].summary == "a notification arrived"
    assert "hunter2" not in caplog.text


async def test_a_failing_function_is_named_without_its_words(vault, call):
    def expired():
        raise PermissionError(SECRET)

    with pytest.raises(DatabaseUnavailable, match="function raised PermissionError") as failure:
        await call(App(vault.url, password=expired), "enqueue", JOB)
    assert "hunter2" not in "".join(traceback.format_exception(failure.value))


@pytest.mark.parametrize("returned", [None, SECRET.encode(), f"{SECRET}\0"])
async def test_a_function_that_returns_no_password_is_refused(vault, returned):
    with pytest.raises(ConfigError, match="password function") as refusal:
        await App(vault.url, password=lambda: returned).enqueue(JOB)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("given", [SECRET, until])
def test_only_a_plain_function_will_do(given):
    with pytest.raises(ConfigError, match="password must be a plain function"):
        App(password=given)


def test_a_sandbox_does_not_ask_for_the_password(url, schema):
    app = App(password=lambda: pytest.fail("the function was called"))
    with Sandbox(app, url, schema):
        assert app.enqueue_sync(JOB).id == 1
