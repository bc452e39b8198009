"""Opening connections to one database, with a password that may change between them."""

import asyncio
import inspect
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import psycopg
from psycopg import pq
from psycopg.conninfo import (
    conninfo_attempts,
    conninfo_to_dict,
    make_conninfo,
    timeout_from_conninfo,
)
from psycopg.waiting import Wait

from stepwell.errors import ConfigError, DatabaseUnavailable
from stepwell.queue.db import waiting

C = TypeVar("C", bound=psycopg.AsyncConnection[Any])

# The hot statements call SQL functions, whose plans the server caches anyway. With no prepared
# statements, every connection can go through a transaction pooler.
CONNECT_OPTIONS: dict[str, Any] = {"autocommit": True, "prepare_threshold": None}

_SECONDS_FOR_PASSWORD = 30

OPEN: weakref.WeakSet[psycopg.BaseConnection[Any]] = weakref.WeakSet()
"""Every connection that stepwell has opened, so that a node can withhold them from a fork."""


@dataclass(frozen=True)
class Connector:
    """Opens connections in autocommit mode, with the settings of their database and role.

    A failure to connect raises `DatabaseUnavailable`.
    """

    conninfo: str = field(repr=False)
    password: Callable[[], str] | None = field(default=None, repr=False)

    def named(self, application_name: str) -> Self:
        return self.to(make_conninfo(self.conninfo, application_name=application_name))

    def to(self, conninfo: str | None) -> Self:
        """Return a connector to another address of the same database, if one is given."""
        return replace(self, conninfo=conninfo or self.conninfo)

    async def connect(self, kind: type[C]) -> C:
        """`kind` is `psycopg.AsyncConnection` or a subclass."""
        if (call := waiting.blocking_call()) is not None:
            with _explaining_failure():
                conn = kind(_connect_blocking(self.conninfo, self._login(), call.until))
            await conn.set_autocommit(True)
            conn.prepare_threshold = None
        else:
            login = await self._login_in_thread() if self.password else {}
            with _explaining_failure():
                conn = await kind.connect(self.conninfo, **login, **CONNECT_OPTIONS)
        OPEN.add(conn)
        return conn

    def connect_sync(self) -> psycopg.Connection[Any]:
        with _explaining_failure():
            conn = psycopg.connect(self.conninfo, **self._login(), **CONNECT_OPTIONS)
        OPEN.add(conn)
        return conn

    async def _login_in_thread(self) -> dict[str, Any]:
        login: Future[dict[str, Any]] = Future()
        login.set_running_or_notify_cancel()

        def ask() -> None:
            try:
                login.set_result(self._login())
            except Exception as error:
                login.set_exception(error)

        # Workers may have filled the loop's executor, and a hung thread there holds up the exit.
        threading.Thread(target=ask, name="stepwell password", daemon=True).start()
        try:
            async with asyncio.timeout(_SECONDS_FOR_PASSWORD):
                return await asyncio.wrap_future(login)
        except TimeoutError:
            raise DatabaseUnavailable(
                f"the password function did not return in {_SECONDS_FOR_PASSWORD} s"
            ) from None

    def _login(self) -> dict[str, Any]:
        if self.password is None:
            return {}
        try:
            password = self.password()
        except Exception as error:
            # The error's text is left out, since it may quote a secret.
            raise DatabaseUnavailable(
                f"cannot connect to PostgreSQL: the password function raised {type(error).__name__}"
            ) from None
        if not isinstance(password, str):
            raise ConfigError(
                f"the password function must return a string, not {type(password).__name__}"
            )
        if not password.isprintable():
            raise ConfigError(
                "the password function returned a line break or another control character"
            )
        return {"password": password}


def password_function(given: Callable[[], str] | None) -> Callable[[], str] | None:
    if given is not None and (not callable(given) or inspect.iscoroutinefunction(given)):
        raise ConfigError(
            "password must be a plain function that returns the password: a fixed one goes in "
            "the URL"
        )
    return given


def summary(error: BaseException) -> str:
    return str(error).removeprefix("connection failed: ").strip().partition("\n")[0]


def shake_hands(
    link: pq.abc.PGconn | pq.abc.PGcancelConn, advance: Callable[[], int], until: float
) -> None:
    """Block while libpq opens a connection or sends a cancel request, at most until `until`."""
    status: int = pq.PollingStatus.WRITING
    while status != pq.PollingStatus.OK:
        if status == pq.PollingStatus.FAILED:
            raise psycopg.OperationalError(link.error_message.decode(errors="replace"))
        wanted = Wait.R if status == pq.PollingStatus.READING else Wait.W
        waiting.block_until_ready(link.socket, wanted, until)
        status = advance()


def _connect_blocking(conninfo: str, login: dict[str, Any], until: float) -> pq.abc.PGconn:
    # psycopg's own blocking connect would stop every greenlet, if gevent was patched in after it.
    params = conninfo_to_dict(conninfo, **login)
    seconds = timeout_from_conninfo(params)
    *others, last = conninfo_attempts(params)
    for address in others:
        with suppress(psycopg.OperationalError):
            return _try_address(make_conninfo("", **address), seconds, until)
    return _try_address(make_conninfo("", **last), seconds, until)


def _try_address(conninfo: str, seconds: float, until: float) -> pq.abc.PGconn:
    link = pq.PGconn.connect_start(conninfo.encode())
    try:
        if link.status == pq.ConnStatus.BAD:
            raise psycopg.OperationalError(link.error_message.decode(errors="replace"))
        shake_hands(link, link.connect_poll, min(until, time.monotonic() + seconds))
    except BaseException as error:
        link.finish()
        if isinstance(error, TimeoutError) and time.monotonic() < until:
            raise psycopg.OperationalError("connection timeout expired") from None
        raise
    link.nonblocking = 1
    return link


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except psycopg.OperationalError as error:
        raise DatabaseUnavailable(f"cannot connect to PostgreSQL: {summary(error)}") from None
