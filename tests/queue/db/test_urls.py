import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg.conninfo import conninfo_to_dict

from stepwell import App, ConfigError, DatabaseUnavailable, Job, NewJob
from stepwell.queue.db.url import conninfo_of

PASSWORD = "hunter2"
PLACE = f"me:{PASSWORD}@db.invalid:6543/shop"
URL = f"postgresql://{PLACE}"
JDBC = f"jdbc:postgresql://db.invalid:6543/shop?user=me&password={PASSWORD}"


@pytest.fixture(autouse=True)
def _no_libpq_variables(monkeypatch):
    for name in ("PGSSLMODE", "PGSSLROOTCERT", "PGTARGETSESSIONATTRS"):
        monkeypatch.delenv(name, raising=False)


def differences(url):
    plain = conninfo_to_dict(conninfo_of(URL))
    found = conninfo_to_dict(conninfo_of(url))
    return {name: found.get(name) for name in plain | found if found.get(name) != plain.get(name)}


def refusal_of(url):
    with pytest.raises(ConfigError, match="URL is not valid") as refusal:
        conninfo_of(url)
    assert refusal.value.__context__ is None
    assert PASSWORD not in "".join(traceback.format_exception(refusal.value))
    return str(refusal.value)


@pytest.mark.parametrize(
    "url",
    [
        *(f"{scheme}://{PLACE}" for scheme in ("postgres", "postgis", "psql", "pgsql", "Postgres")),
        f"postgresql+asyncpg://{PLACE}?prepared_statement_cache_size=0",
        f'"{URL}"',
        f" '{URL}?'\r\n",
        f"{URL}?schema=public&pgbouncer=true&connection_limit=1&pool_timeout=0",
        f"{URL}?schema=shop&pgbouncer=true",
        f"{URL}?supa=base-pooler.x&",
        f"{URL}?conn_max_age=600&client_encoding=latin1",
        f"{JDBC}&prepareThreshold=0&reWriteBatchedInserts=true&currentSchema=public",
        f"host=db.invalid port=6543 dbname=shop user=me password={PASSWORD}",
    ],
)
def test_what_only_another_driver_needs_changes_nothing(url):
    assert differences(url) == {}


@pytest.mark.parametrize(
    ("url", "mode"),
    [
        (f"{URL}?ssl=require", "require"),
        (f"{URL}?ssl=verify_full", "verify-full"),
        (f"{URL}?ssl=true", "require"),
        (f"{URL}?ssl=1", "require"),
        (f"{URL}?ssl=false", "disable"),
        (f"{URL}?requiressl=1", "require"),
        (f"{URL}?sslmode=no-verify", "require"),
        (f"{URL}?sslmode=verify-full&ssl=true", "verify-full"),
        (f"{URL}?ssl=require&sslmode=prefer", "require"),
        (f"{URL}?sslmode=require&ssl=false", "require"),
        (f"{URL}?sslmode=require&sslaccept=accept_invalid_certs", "require"),
        (f"{URL}?sslmode=disable&sslaccept=strict", "disable"),
        (f"{JDBC}&ssl=true", "verify-full"),
        (f"{JDBC}&ssl", "verify-full"),
        (f"{JDBC}&ssl=true&sslmode=require", "require"),
        (f"{JDBC}&ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory", "require"),
    ],
)
def test_tls_is_as_strong_as_was_asked_for(url, mode):
    assert differences(url) == {"sslmode": mode}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("sslaccept=strict", {"sslmode": "verify-full", "sslrootcert": "system"}),
        ("sslaccept=strict&sslcert=ca.pem", {"sslmode": "verify-full", "sslrootcert": "ca.pem"}),
        ("schema=public&sslcert=me.pem&sslkey=me.key", {"sslcert": "me.pem", "sslkey": "me.key"}),
        (
            "channel_binding=require&options=endpoint%3Dep-1",
            {"channel_binding": "require", "options": "endpoint=ep-1"},
        ),
        ("options=-c+work_mem=8MB&TimeZone=UTC", {"options": "-c work_mem=8MB -c timezone=UTC"}),
        ("password=a+b%26", {"password": "a+b&"}),
        ("ApplicationName=web&loginTimeout=9", {"application_name": "web", "connect_timeout": "9"}),
        ("targetServerType=primary", {"target_session_attrs": "read-write"}),
        ("unix_sock=/cloudsql/a:b:c/.s.PGSQL.5432", {"host": "/cloudsql/a:b:c", "port": "5432"}),
        ("host=/cloudsql/a:b:1", {"host": "/cloudsql/a:b:1"}),
        (
            "host=a.invalid:1&host=b.invalid:2",
            {"host": "a.invalid,b.invalid", "port": "1,2", "target_session_attrs": "read-write"},
        ),
        ("host=a,b&target_session_attrs=any", {"host": "a,b", "target_session_attrs": "any"}),
    ],
)
def test_a_parameter_becomes_its_equal_in_libpq(query, expected):
    assert differences(f"{URL}?{query}") == expected


def test_the_environment_counts_where_the_url_is_silent(monkeypatch):
    monkeypatch.setenv("PGSSLMODE", "no-verify")
    monkeypatch.setenv("PGTARGETSESSIONATTRS", "any")
    found = conninfo_to_dict(conninfo_of("postgresql://a,b/shop"))
    assert (found["sslmode"], found.get("target_session_attrs")) == ("require", None)


@pytest.mark.parametrize(
    ("url", "name"),
    [
        (f"{URL}?sslmod=require", "sslmod"),
        (f"{URL}?ssl=maybe", "ssl"),
        (f"{URL}?sslmode=", "sslmode"),
        (f"{URL}?sslmode=require{PASSWORD}", "sslmode"),
        (f"{URL}?sslidentity=me.p12&sslpassword={PASSWORD}", "sslidentity"),
        (f"{URL}?channel_binding=yes", "channel_binding"),
        (f"{URL}?connect_timeout=10s", "connect_timeout"),
        (f"{URL}?replication=database", "replication"),
        (f"{JDBC}&sslfactory=com.example.Pinned", "sslfactory"),
        (f"{JDBC}&targetServerType=secondary", "targetServerType"),
        (f"mysql://{PLACE}", "mysql"),
        (f"prisma+postgres://db.invalid/?api_key={PASSWORD}", "prisma+postgres"),
        (f"host=db.invalid colour=red password={PASSWORD}", "colour"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_its_name(url, name):
    assert f'"{name}"' in refusal_of(url)


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://db.invalid/shop?password=a&{}=b",
        "postgresql://me:12/a?{}=b@db.invalid/shop",
        "postgresql://me:a@b?{}=c@db.invalid/shop",
        "postgresql://me:a@b/c?{}&d@db.invalid/shop",
        "host=db.invalid password=a {}=b",
        "host=db.invalid password=a {}",
    ],
)
def test_the_rest_of_a_badly_written_password_is_not_taken_for_a_name(template):
    refusal_of(template.format(PASSWORD))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(*[st.text("@/?&=:%#,[]+ '1a", max_size=4)] * 2)
def test_no_refusal_shows_a_password_whatever_it_holds(before, after):
    try:
        conninfo_of(f"postgresql://me:{before}{PASSWORD}{after}@db.invalid/shop?colour=red")
    except ConfigError as error:
        assert PASSWORD not in str(error)  # noqa: PT017
    else:
        pytest.fail("the unknown parameter was accepted")


async def test_a_jobs_transaction_finds_the_tables_in_prismas_schema(url, schema, sql):
    sql('create schema "My shop"; create table "My shop".orders as select 7 as id')
    app = App(f"{url}&schema=My%20shop&connection_limit=1&ssl=prefer", schema=schema)

    @app.worker(max_attempts=1)
    async def read(job: Job) -> int:
        conn = await job.transaction()
        return (await (await conn.execute("select id from orders")).fetchone())[0]

    async with app.running():
        assert (await app.jobs.wait((await read.enqueue()).id, 30)).result == 7


def test_a_server_without_tls_is_not_used_if_tls_was_asked_for(proxy, schema):
    place = conninfo_to_dict(proxy.url)
    url = "postgresql+asyncpg://{user}@{host}:{port}/{dbname}?ssl=".format(**place)
    assert App(url + "prefer", schema=schema).enqueue_sync(NewJob.named("work")).id == 1
    with pytest.raises(DatabaseUnavailable, match="SSL"):
        App(url + "require", schema=schema).enqueue_sync(NewJob.named("work"))
