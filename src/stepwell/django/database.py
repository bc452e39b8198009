"""One of Django's databases, as an app sees it: where it is, and who is in a transaction."""

import asyncio
import threading
from concurrent.futures import Executor
from typing import Any

import psycopg
from asgiref.sync import AsyncToSync
from django.db import connections
from psycopg.conninfo import make_conninfo

from stepwell import ConfigError, DatabaseSource, InvalidInput, SyncConn
from stepwell.django import runs_of_tests

# Django passes other keys of OPTIONS to its driver, such as a cursor's class.
_LIBPQ_KEYWORDS = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}


class DjangoDatabase(DatabaseSource):
    def __init__(self, alias: str) -> None:
        self.alias = alias
        option = "" if alias == "default" else f" --database {alias}"
        self.migrate_command = f"manage.py migrate{option}"
        # Django makes a connection for each thread, and they all share this dict.
        self._settings = connections.settings[alias]
        self._real_name = self._settings["NAME"]
        self._urls: dict[tuple[object, ...], str] = {}
        self._main: Any = None
        self._this_thread = threading.local()

    def note_main_thread(self) -> None:
        """Call this on the thread that sets Django up, since that one also runs the tests."""
        self._main = connections[self.alias]
        runs_of_tests.have_begun()  # It must be asked at least once while the tests run.

    def note_connection(self, connection: Any) -> None:
        """Remember a thread's connection, which Django hides while an event loop runs there."""
        self._this_thread.connection = connection
        runs_of_tests.have_begun()

    def url(self) -> str:
        self._require_test_database()
        place = tuple(self._settings[key] for key in ("NAME", "HOST", "PORT"))
        if place not in self._urls:
            self._urls[place] = _url_of(connections[self.alias])
        self._require_test_database()  # The tests may have ended meanwhile, on another thread.
        return self._urls[place]

    def transaction(self) -> SyncConn | None:
        if not _is_on_event_loop():
            connection: SyncConn = connections[self.alias]
            if not _is_in_transaction(connection):
                return None
            self.url()  # It refuses a database that is not PostgreSQL, or not a test's.
            return connection
        hidden: Any = self.held_transaction()
        if hidden is not None and hidden.in_atomic_block:
            raise InvalidInput(
                "this event loop was started inside transaction.atomic(), which Django lets no "
                "call on it join: run the coroutine with async_to_sync, not with asyncio.run"
            )
        return None

    def held_transaction(self) -> SyncConn | None:
        hidden = getattr(self._this_thread, "connection", None)
        connection = hidden if _is_on_event_loop() else connections[self.alias]
        if connection is None or not _is_in_transaction(connection) or self._is_in_test_case():
            return None
        held: SyncConn = connection
        return held

    def transaction_thread(self) -> Executor | None:
        if not _is_on_event_loop() or self._is_in_test_case():
            return None
        # It is set under async_to_sync. Anywhere else, async code has no transaction to join.
        caller: Executor | None = getattr(AsyncToSync.executors, "current", None)
        return caller

    def is_testing(self) -> bool:
        return self._settings["NAME"] != self._real_name or runs_of_tests.have_begun()

    def test_transaction(self) -> psycopg.Connection[Any] | None:
        if not self._is_in_test_case():
            return None
        if not isinstance(connection := self._main.connection, psycopg.Connection):
            raise ConfigError(
                "this database's backend uses psycopg2, with which stepwell can only enqueue in a "
                "TestCase: use Django's own backend, or a TransactionTestCase"
            )
        return connection

    def test_savepoint(self) -> str | None:
        if not self._is_in_test_case():
            return None
        # The outermost block is the transaction itself, and each of the others has an entry.
        inner = zip(self._main.atomic_blocks[1:], self._main.savepoint_ids, strict=False)
        return next((name for block, name in inner if name and not block._from_testcase), None)

    def _is_in_test_case(self) -> bool:
        return self._main is not None and runs_of_tests.wraps_test(self._main)

    def _is_test_database(self) -> bool:
        """Django renames the database in its settings once it has made the one for tests."""
        name = self._settings["NAME"]
        return bool(name != self._real_name or (name and name == self._settings["TEST"]["NAME"]))

    def _require_test_database(self) -> None:
        if not runs_of_tests.have_begun():
            return
        if self._main is not None:
            runs_of_tests.require_access(self._main)
        if not self._is_test_database():
            raise ConfigError(
                f'this process runs tests, and "{self.alias}" has no test database now, so '
                "stepwell will not use it: call stepwell only during a TestCase or a "
                "TransactionTestCase whose `databases` has that alias, or a test that has "
                "pytest-django's mark django_db"
            )


def problem_with(connection: Any) -> str | None:
    """Say why stepwell cannot use this database, if it cannot."""
    if connection.vendor == "postgresql":
        return None
    return (
        f'stepwell needs PostgreSQL, but DATABASES["{connection.alias}"] has the ENGINE '
        f'"{connection.settings_dict["ENGINE"]}": set it to "django.db.backends.postgresql", or '
        'name another alias in STEPWELL = {"database": ...}'
    )


def _url_of(connection: Any) -> str:
    if problem := problem_with(connection):
        raise ConfigError(problem)
    given = connection.get_connection_params()
    params = {name: value for name, value in given.items() if name in _LIBPQ_KEYWORDS}
    if role := connection.settings_dict["OPTIONS"].get("assume_role"):
        # Unlike SET ROLE, an option of the connection outlasts the RESET after a job's transaction.
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        params["options"] = f"{params.get('options', '')} -c role={escaped}".lstrip()
    return make_conninfo("", **params)


def _is_in_transaction(connection: Any) -> bool:
    if connection.connection is None:
        return bool(connection.in_atomic_block or not connection.settings_dict["AUTOCOMMIT"])
    return bool(connection.in_atomic_block or not connection.autocommit)


def _is_on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
