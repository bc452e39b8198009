"""Running a statement through SQLAlchemy or Django, so that the ORM tracks and commits it.

Neither library is imported here: a caller that holds one of their objects has already imported it.
"""

import sys
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol, TypeVar

from stepwell.errors import InvalidInput
from stepwell.queue.db.statement import Schema, Statement

T = TypeVar("T")
Execute = Callable[[Schema, Statement[Any]], Any]

_ASYNCIO = "sqlalchemy.ext.asyncio"
_DRIVERS = ("psycopg", "psycopg2", "asyncpg")


# These protocols describe the ORMs' classes, so that programs type-check without the ORMs.
class SqlAlchemyConnection(Protocol):
    def exec_driver_sql(self, statement: str, /) -> Iterable[Any]: ...


class SqlAlchemySession(Protocol):
    def connection(self) -> SqlAlchemyConnection: ...


class SqlAlchemyAsyncConnection(Protocol):
    def exec_driver_sql(self, statement: str, /) -> Awaitable[Any]: ...


class SqlAlchemyAsyncSession(Protocol):
    def connection(self) -> Awaitable[SqlAlchemyAsyncConnection]: ...


class DjangoConnection(Protocol):
    @property
    def in_atomic_block(self) -> bool: ...
    def cursor(self) -> Any: ...


def is_async(conn: object) -> bool:
    return _is_a(conn, _ASYNCIO, "AsyncSession", "async_scoped_session", "AsyncConnection")


def is_blocking_sqlalchemy(conn: object) -> bool:
    return _is_session(conn) or _is_a(conn, "sqlalchemy", "Connection")


def is_django(conn: object) -> bool:
    # Django uses the same proxy class for caches, which have no `vendor`.
    return _is_a(conn, "django.db.backends.base.base", "BaseDatabaseWrapper") or (
        _is_a(conn, "django.utils.connection", "ConnectionProxy") and hasattr(conn, "vendor")
    )


def is_engine(conn: object) -> bool:
    return _is_a(conn, "sqlalchemy", "Engine") or _is_a(conn, _ASYNCIO, "AsyncEngine")


def require_sessionmaker(maker: object, *, asynchronous: bool) -> None:
    """Raise unless `maker` is what `job.session`, or else `job.session_sync`, takes."""
    is_async_maker = _is_a(maker, _ASYNCIO, "async_sessionmaker")
    is_blocking_maker = _is_a(maker, "sqlalchemy.orm", "sessionmaker")
    if is_async_maker if asynchronous else is_blocking_maker:
        return
    method, wanted = (
        ("session()", "an async_sessionmaker")
        if asynchronous
        else ("session_sync()", "a sessionmaker")
    )
    if is_async_maker:
        advice = "in an async worker, await session()"
    elif is_blocking_maker:
        advice = "in a plain worker, use session_sync()"
    elif hasattr(maker, "session_factory"):
        advice = "pass its session_factory, and write only through the session that is returned"
    else:
        advice = f"pass {wanted.split()[1]}(engine)"
    raise InvalidInput(f"{method} takes {wanted}, not {type(maker).__name__}: {advice}")


async def as_blocking(conn: Any, work: Callable[[Any], T]) -> T:
    """Call `work` with the blocking form of an async SQLAlchemy object. The loop is not blocked."""
    if _is_a(conn, _ASYNCIO, "async_scoped_session"):
        conn = conn()
    result: T = await conn.run_sync(work)
    return result


def join_sqlalchemy(conn: Any) -> Execute:
    if _is_session(conn):
        try:
            # This begins the session's transaction, and any savepoint that it has put off.
            conn = conn.connection()
        except sys.modules["sqlalchemy.exc"].UnboundExecutionError:
            raise InvalidInput(
                "conn is a session with no single engine: pass the connection that it uses "
                'for a model, session.connection(bind_arguments={"mapper": Model})'
            ) from None
    _require_postgresql(conn.dialect.name)
    require_driver("conn", conn.dialect.driver)
    return partial(_execute_on_sqlalchemy, conn)


def require_driver(what: str, driver: str) -> None:
    if driver not in _DRIVERS:
        raise InvalidInput(f"{what} uses {driver}: use one of {', '.join(_DRIVERS)}")


def django_savepoint(alias: str) -> AbstractContextManager[None]:
    block: AbstractContextManager[None] = sys.modules["django.db.transaction"].atomic(alias)
    return block


def join_django(conn: Any, *, logged: bool = True) -> Execute:
    _require_postgresql(conn.vendor)
    return partial(_execute_on_django if logged else _execute_past_django, conn)


def _execute_on_sqlalchemy(conn: Any, schema: Schema, statement: Statement[T]) -> T:
    sql, params = _for_driver(schema, statement, numbered=conn.dialect.driver == "asyncpg")
    # A server-side cursor takes nothing but a query.
    options = {"no_parameters": params is None, "stream_results": False, "yield_per": None}
    result = conn.exec_driver_sql(sql, params, options)
    return statement.read(result.fetchall() if result.returns_rows else [])


def _execute_on_django(conn: Any, schema: Schema, statement: Statement[T]) -> T:
    with conn.cursor() as cursor:
        return _execute_on_cursor(cursor, schema, statement)


def _execute_past_django(conn: Any, schema: Schema, statement: Statement[T]) -> T:
    if conn.connection is None:
        conn.ensure_connection()
    with conn.wrap_database_errors, conn.connection.cursor() as cursor:
        return _execute_on_cursor(cursor, schema, statement)


def _execute_on_cursor(cursor: Any, schema: Schema, statement: Statement[T]) -> T:
    cursor.execute(*_for_driver(schema, statement, numbered=False))
    return statement.read([] if cursor.description is None else cursor.fetchall())


def _for_driver(schema: Schema, statement: Statement[Any], *, numbered: bool) -> tuple[str, Any]:
    """Return the SQL and parameters in the form that the driver expects.

    Only psycopg and psycopg2 read `%(name)s` and `%%`, and only when there are parameters.
    """
    sql, params = schema.render(statement), statement.params
    if params and not numbered:
        return sql, dict(params)
    numbers = {name: f"${number}" for number, name in enumerate(params, 1)}
    return sql % numbers, tuple(params.values()) or None


def _require_postgresql(vendor: str) -> None:
    if vendor != "postgresql":
        raise InvalidInput(
            f"conn is connected to {vendor}: pass a connection to stepwell's PostgreSQL "
            "database, or none"
        )


def _is_session(conn: object) -> bool:
    return _is_a(conn, "sqlalchemy.orm", "Session", "scoped_session")


def _is_a(value: object, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return any(isinstance(value, getattr(loaded, name, ())) for name in classes)
