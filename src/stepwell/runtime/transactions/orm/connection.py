"""What a job's transaction needs of an ORM."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar

from stepwell.queue.db.statement import Schema, Statement
from stepwell.runtime.transactions.orm.idle_clock import IdleClock

T = TypeVar("T")


class OrmConnection(Protocol):
    """One connection of an ORM. The methods block, and `begin` may follow `close` again."""

    description: str
    """Names the engine in an error."""
    savepoint: str
    """How a worker makes a savepoint."""
    engine: object
    """Whatever decides which database and which role the connection has."""
    in_greenlet: Callable[[Callable[[], Any]], Awaitable[Any]] | None
    """Calls a method on the event loop, if the driver is async."""
    idle: IdleClock
    on_error: Callable[[BaseException], None]
    """Told of each statement's error, even one that the worker catches."""

    @property
    def driver(self) -> Any:
        """The driver's own connection, or None if the ORM has closed it or given it back."""

    def handle(self) -> Any:
        """Return what the worker is given, once the transaction has begun."""

    def take_back(self) -> bool:
        """Refuse the worker's statements from now on, and return whether one is still running."""

    def begin(self) -> None: ...

    def execute(self, schema: Schema, statement: Statement[T]) -> T: ...

    def flush(self) -> None: ...

    def commit(self) -> None: ...

    def roll_back(self) -> None: ...

    def close(self, *, broken: bool) -> None:
        """Give the connection back to the ORM, and run the callbacks that a commit has earned."""
