"""A job's transaction on a connection from a SQLAlchemy engine, with one session inside it."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session, sessionmaker
from sqlalchemy.util import greenlet_spawn

from stepwell.errors import ClaimLost, InvalidInput
from stepwell.queue.db.statement import Schema, Statement
from stepwell.runtime.connections import orms
from stepwell.runtime.transactions.orm.commit_listeners import CommitListeners
from stepwell.runtime.transactions.orm.idle_clock import IdleClock
from stepwell.runtime.transactions.orm.job_session import JobSession

T = TypeVar("T")

# Each of stepwell's calls has a context of its own, so the worker's tasks never see this set.
_is_stepwell: ContextVar[bool] = ContextVar("is_stepwell", default=False)


class SqlAlchemyConnection:
    """An async engine is used through its blocking form, in a greenlet, as SQLAlchemy uses it."""

    description = "the session's engine"
    savepoint = "session.begin_nested()"
    on_error: Callable[[BaseException], None]

    def __init__(self, maker: Any) -> None:
        asynchronous = not isinstance(maker, sessionmaker)
        self.in_greenlet: Callable[[Callable[[], Any]], Awaitable[Any]] | None = (
            greenlet_spawn if asynchronous else None
        )
        self._job_session = JobSession(maker, asynchronous=asynchronous)
        self._session = self._job_session.blocking
        self._engine = _engine_of(self._session, maker.kw.get("binds") or {}, asynchronous)
        self.engine: object = self._engine.pool
        self._route = self._session.get_bind
        vars(self._session)["get_bind"] = self._bind
        self._listeners = CommitListeners(self._session)
        self.idle = IdleClock()
        self._conn: Connection | None = None
        self._running: set[object] = set()
        self._is_taken_back = self._has_committed = False

    @property
    def driver(self) -> Any:
        conn = self._conn
        if conn is None or conn.closed or conn.invalidated:
            return None
        return conn.connection.driver_connection

    def handle(self) -> Any:
        return self._job_session.given

    def take_back(self) -> bool:
        self._is_taken_back = True
        return bool(self._running)

    def begin(self) -> None:
        if not event.contains(self._engine.dialect, "handle_error", _on_error):
            event.listen(self._engine.dialect, "handle_error", _on_error)
        self._conn = conn = self._engine.connect().execution_options(stepwell=self)
        if getattr(conn.connection.dbapi_connection, "autocommit", False):
            raise InvalidInput(
                f"{self.description} has the isolation level AUTOCOMMIT, and so no transactions: "
                'bind the maker to engine.execution_options(isolation_level="READ COMMITTED")'
            )
        conn.begin()
        event.listen(conn, "before_cursor_execute", self._before_statement)
        event.listen(conn, "after_cursor_execute", self._after_statement)
        event.listen(conn, "commit", _forbid_commit)

    def execute(self, schema: Schema, statement: Statement[T]) -> T:
        result: T = orms.join_sqlalchemy(self._own())(schema, statement)
        return result

    def flush(self) -> None:
        self._own()
        self._job_session.keep_writes()

    def commit(self) -> None:
        self._own().commit()
        self._has_committed = True

    def roll_back(self) -> None:
        self._own().rollback()

    def close(self, *, broken: bool) -> None:
        if self._conn is None:
            return
        conn = self._own()
        self._running.clear()
        with ExitStack() as stack:
            if self._is_taken_back:  # Or else the worker has yet to be given the session.
                stack.callback(Session.close, self._session)
                stack.callback(self._listeners.tell_end, committed=self._has_committed)
            stack.callback(conn.close)
            if broken and not conn.closed:
                conn.invalidate()

    def note_failure(self, context: ExceptionContext) -> None:
        self._running.discard(context.execution_context)
        if context.execution_context is not None and context.sqlalchemy_exception is not None:
            self._job_session.note_failure()
        self.on_error(context.original_exception)

    def _own(self) -> Connection:
        assert self._conn is not None
        _is_stepwell.set(True)
        return self._conn

    def _bind(self, *args: Any, **kwargs: Any) -> Connection | None:
        try:
            chosen = self._route(*args, **kwargs)
        except UnboundExecutionError:  # Its `binds` name only models, and this is plain SQL.
            return self._conn
        if chosen.engine.pool is not self._engine.pool:
            raise InvalidInput(
                "the session sends this statement to a second engine, but a job has one "
                "transaction: use a session of your own for the other engine"
            )
        return self._conn

    def _before_statement(self, *arguments: Any) -> None:
        self.idle.statement_begins()
        if _is_stepwell.get():
            return
        if self._is_taken_back:
            raise ClaimLost("the job's attempt has ended, and so has its transaction")
        *_, context, _ = arguments
        self._running.add(context)

    def _after_statement(self, *arguments: Any) -> None:
        _, _, sql, _, context, _ = arguments
        self._running.discard(context)
        self._job_session.note_statement(sql)
        self.idle.statement_ends()


def _engine_of(session: Session, binds: dict[Any, Any], asynchronous: bool) -> Engine:
    try:
        engine = session.get_bind()
    except UnboundExecutionError:
        engines = {getattr(each, "sync_engine", each) for each in binds.values()}
        if len(engines) != 1:
            raise InvalidInput(
                f"the sessionmaker has {len(engines) or 'no'} engines: pass one that is bound to "
                "the engine of stepwell's database"
            ) from None
        (engine,) = engines
    if not isinstance(engine, Engine):
        raise InvalidInput(
            "the sessionmaker is bound to a connection, but a job begins its own transaction: "
            "bind it to the engine"
        )
    dialect, what = engine.dialect, SqlAlchemyConnection.description
    if dialect.name != "postgresql":
        raise InvalidInput(
            f"{what} is for {dialect.name}: its writes can commit with a job only in the "
            "PostgreSQL database of the jobs"
        )
    orms.require_driver(what, dialect.driver)
    if dialect.is_async != asynchronous:
        raise InvalidInput(
            f"{what} must be {'async' if asynchronous else 'blocking'}, as its maker is"
        )
    return engine


def _on_error(context: ExceptionContext) -> None:
    """SQLAlchemy reports errors only for a whole engine, so this finds the job's among them."""
    conn = context.connection
    if conn is not None and (own := conn.get_execution_options().get("stepwell")) is not None:
        own.note_failure(context)


def _forbid_commit(conn: Connection) -> None:
    if not _is_stepwell.get():
        raise InvalidInput(
            "commit() on the session's connection is forbidden: the job's transaction ends with "
            "the job. The session's own commit() releases a savepoint"
        )
