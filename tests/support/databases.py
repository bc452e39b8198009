"""Databases of the tests' own.

The superuser drops them, since their owner may not end the session of an autovacuum there.
"""

import secrets
import time
from contextlib import contextmanager

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from stepwell import App
from tests.support.sql import Sql

_CATALOGS = """
select string_agg(relname, ', ') from pg_class
where relnamespace = 'pg_catalog'::regnamespace and relkind = 'r' and not relisshared
"""


class Template:
    """A migrated database. Copying it is five times as quick as migrating."""

    def __init__(self, superuser, tenant_url, schema):
        self._superuser = superuser
        superuser("create database migrated owner tenant")
        with psycopg.connect(tenant_url, dbname="migrated", autocommit=True) as conn:
            with conn.transaction():
                App(tenant_url, schema=schema).migrate_sync(conn=conn)
            # Each copy would otherwise tidy up after the migration. Our own tables stay as new.
            conn.execute(f"vacuum (freeze) {conn.execute(_CATALOGS).fetchone()[0]}")
        # A session writes the cache of the catalogs, which is then copied with the rest.
        psycopg.connect(tenant_url, dbname="migrated").close()
        # The default of later versions also puts every page in the buffers and in the log.
        has_choice = int(superuser.value("show server_version_num")) >= 150000
        self._strategy = "strategy file_copy" if has_choice else ""

    @contextmanager
    def copy(self):
        """Yields the name of the copy."""
        name = f"test_{secrets.token_hex(6)}"
        self._superuser(f"create database {name} template migrated owner tenant {self._strategy}")
        yield name
        _drop(self._superuser, name)


class Databases:
    """Makes databases that `tenant` owns, and gives their URLs. Leaving its block drops them."""

    def __init__(self, superuser_url, tenant_url):
        self._server = Sql(superuser_url, "public")
        self._tenant_url = tenant_url
        self._names = []

    def empty(self, encoding="UTF8"):
        return self._create(f"template template0 encoding '{encoding}'")

    def copy(self, url):
        return self._create(f"template {conninfo_to_dict(url)['dbname']}")

    def _create(self, options):
        name = f"test_{secrets.token_hex(6)}"
        self._server(f"create database {name} {options} owner tenant")
        self._names.append(name)
        return make_conninfo(self._tenant_url, dbname=name)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self._server:
            for name in self._names:
                _drop(self._server, name)


def _drop(superuser, name):
    """Ends the sessions first, since `drop database` sleeps for 100 ms whenever it finds one."""
    end_sessions = "select pg_terminate_backend(pid) from pg_stat_activity where datname = %s"
    for _ in range(50):
        if not superuser(end_sessions, name):
            break
        time.sleep(0.002)
    superuser(f"drop database {name} with (force)")
