"""Opening connections to one database, with a password that may change between them."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import psycopg
from psycopg.conninfo import make_conninfo

from stepwell.errors import ConfigError, DatabaseUnavailable

C = TypeVar("C", bound=psycopg.AsyncConnection[Any])

# The hot statements call SQL functions, whose plans the server caches anyway. With no prepared
# statements, every connection can go through a transaction pooler.
CONNECT_OPTIONS: dict[str, Any] = {"autocommit": True, "prepare_threshold": None}

_SECONDS_FOR_PASSWORD = 30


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
        login = await self._login_in_thread() if self.password else {}
        with _explaining_failure():
            return await kind.connect(self.conninfo, **login, **CONNECT_OPTIONS)

    def connect_sync(self) -> psycopg.Connection[Any]:
        with _explaining_failure():
            return psycopg.connect(self.conninfo, **self._login(), **CONNECT_OPTIONS)

    async def _login_in_thread(self) -> dict[str, Any]:
        try:
            return await asyncio.wait_for(asyncio.to_thread(self._login), _SECONDS_FOR_PASSWORD)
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


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except psycopg.OperationalError as error:
        raise DatabaseUnavailable(f"cannot connect to PostgreSQL: {summary(error)}") from None
