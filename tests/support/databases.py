"""A database for each test."""

import secrets
from contextlib import contextmanager

import psycopg

from stepwell import App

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
        self._superuser(f"drop database {name} with (force)")
