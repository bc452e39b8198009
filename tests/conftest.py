import gc
import os
import signal

import psycopg
import pytest

from stepwell import App
from tests.support.databases import Databases, Template
from tests.support.hand import hand, make_hand, other
from tests.support.nodes import nodes
from tests.support.npm import javascript, node_modules
from tests.support.postgres import private_cluster
from tests.support.proxy import proxy
from tests.support.sql import Sql
from tests.support.telemetry import metrics, spans

__all__ = [
    "hand",
    "javascript",
    "make_hand",
    "metrics",
    "node_modules",
    "nodes",
    "other",
    "proxy",
    "spans",
]

SCHEMA = "under_test"
COPY = pytest.StashKey[str]()
"""The URL of the test's copy of the template."""


def pytest_configure():
    _let_children_hear_signals()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and the tests last to the end, so the garbage collector need not search them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


def _let_children_hear_signals():
    """A child inherits ignored and blocked signals, as `pytest &` and `nohup` leave them.

    It does not inherit a handler, so one that does nothing keeps this process as deaf as it was.
    """
    numbers = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
    for number in numbers:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    """No test reaches a developer's own database, provider or collector."""
    prefixes = ("OPENAI_", "ANTHROPIC_", "AWS_", "GOOGLE_", "GEMINI_", "PYDANTIC_AI_", "OTEL_")
    for name in list(os.environ):
        if name.startswith(prefixes) or name.endswith(("DATABASE_URL", "LISTEN_URL")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")


@pytest.fixture(scope="session", autouse=True)
def _one_mypy_cache(tmp_path_factory):
    """Most of checking a user's program is reading stepwell and its dependencies."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MYPY_CACHE_DIR", str(tmp_path_factory.mktemp("mypy")))
        yield


@pytest.fixture(scope="session")
def superuser_url():
    """It does not flush. Tests that crash a server have their own."""
    with private_cluster(fsync="off", shared_preload_libraries="plpgsql") as cluster:
        yield cluster.url


@pytest.fixture(scope="session")
def tenant_url(superuser_url):
    """As on a managed database, the role may create databases and schemas, and no more."""
    with psycopg.connect(superuser_url, autocommit=True) as conn:
        conn.execute("create role tenant login createdb")
        conn.execute("grant create on database postgres to tenant")
    return superuser_url.replace("user=postgres", "user=tenant")


@pytest.fixture(scope="session")
def _template(superuser_url, tenant_url):
    with Sql(superuser_url, "public") as superuser:
        yield Template(superuser, tenant_url, SCHEMA)


@pytest.fixture
def url(request, superuser_url, tenant_url, _template):
    """A database of this test's own."""
    server = superuser_url if request.node.get_closest_marker("superuser") else tenant_url
    with _template.copy() as name:
        request.node.stash[COPY] = url = server.replace("/postgres?", f"/{name}?")
        yield url


@pytest.fixture
def databases(superuser_url, tenant_url):
    with Databases(superuser_url, tenant_url) as databases:
        yield databases


@pytest.fixture
def schema(request, url):
    """A migrated schema. There is work to do only where a module has a server of its own."""
    applied = url != request.node.stash.get(COPY, None) and App(url, schema=SCHEMA).migrate_sync()
    yield SCHEMA
    if applied:
        with psycopg.connect(url, autocommit=True) as conn:
            conn.execute(f"drop schema if exists {SCHEMA} cascade")


@pytest.fixture
def make_app(url, schema):
    """Apps on this test's schema."""
    return lambda **settings: App(url, schema=schema, **{"grace": 5, **settings})


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def sql(url, schema):
    with Sql(url, schema) as sql:
        yield sql


@pytest.fixture
def old_snapshot(sql):
    """No row that dies during the test can be removed."""
    with sql.connect() as conn:
        conn.execute("set transaction isolation level repeatable read")
        conn.execute("select 1")
        yield


@pytest.fixture
def other_leader(sql):
    """No node of the test does any maintenance. A lease counts only up to its node's length."""
    sql("""
        insert into nodes (id, name, queues, workers, lease, expires_at)
        values (0, 'idle leader', '{}', '{}', '1 hour', now() + '1 hour');
        insert into leader (node, expires_at) values (0, now() + '1 hour')
    """)
    yield
    sql("delete from leader; delete from nodes where id = 0")
