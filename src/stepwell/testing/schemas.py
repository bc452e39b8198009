"""The schemas that tests get, and the server that holds them."""

import secrets
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg
from psycopg.errors import DeadlockDetected, LockNotAvailable

from stepwell.queue.db.connector import CONNECT_OPTIONS
from stepwell.queue.db.url import conninfo_of
from stepwell.runtime.app import App
from stepwell.runtime.embedded import EmbeddedServer


@contextmanager
def temporary_server() -> Iterator[str]:
    with EmbeddedServer.temporary() as server:
        # Most of a migration's time is spent on flushes.
        with psycopg.connect(server.url, autocommit=True) as conn:
            conn.execute("alter system set fsync = off")
            conn.execute("select pg_reload_conf()")
        yield server.url


class Schemas:
    """Creates and drops the tests' schemas.

    A fixture's open transaction may outlast its test, so a schema that is locked is dropped later.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        self._spent: list[str] = []

    @contextmanager
    def temporary(self) -> Iterator[str]:
        name = f"stepwell_test_{secrets.token_hex(6)}"
        App(self.url, schema=name).migrate_sync()
        try:
            yield name
        finally:
            self._spent.append(name)
            self._drop_spent(patience="50ms")

    def close(self) -> None:
        if self._spent:
            self._drop_spent(patience="2s")
        if self._spent:
            names = ", ".join(self._spent)
            warnings.warn(f"a transaction is still open in {names}: drop it later", stacklevel=1)

    def _drop_spent(self, patience: str) -> None:
        with psycopg.connect(conninfo_of(self.url), **CONNECT_OPTIONS) as conn:
            for name in list(self._spent):
                with suppress(LockNotAvailable, DeadlockDetected):
                    conn.execute(
                        f"set local lock_timeout = '{patience}';"
                        f"drop schema if exists {name} cascade"
                    )
                    self._spent.remove(name)
