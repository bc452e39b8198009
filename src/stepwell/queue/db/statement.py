"""A statement is built once, and any runner, sync or async, can execute it."""

from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from stepwell.errors import ConfigError

T = TypeVar("T", covariant=True)
Rows = Sequence[Sequence[Any]]


@dataclass(frozen=True, slots=True)
class Statement(Generic[T]):
    """SQL with `{schema}` and `%(name)s` in it, and the function that reads its rows."""

    sql: str
    params: Mapping[str, Any]
    read: Callable[[Rows], T]
    size: int = 0
    """About how many bytes of users' values the statement moves, if that may be many."""


Routine = Generator[Statement[Any], Any, T]
"""A generator of statements that depend on each other. It is sent each statement's result."""


async def drive(routine: Routine[T], execute: Callable[[Statement[Any]], Awaitable[Any]]) -> T:
    """Execute a routine's statements in turn, and return its result."""
    answer = None
    try:
        while True:
            answer = await execute(routine.send(answer))
    except StopIteration as end:
        return cast("T", end.value)


def drive_sync(routine: Routine[T], execute: Callable[[Statement[Any]], Any]) -> T:
    answer = None
    try:
        while True:
            answer = execute(routine.send(answer))
    except StopIteration as end:
        return cast("T", end.value)


def scalar(rows: Rows) -> Any:
    return rows[0][0]


def column(rows: Rows) -> list[Any]:
    return [row[0] for row in rows]


def nothing(rows: Rows) -> None:
    return None


def dollar_quoted(content: str, tag: str, avoiding: str = "") -> str:
    """Quote `content` as an SQL literal, with a tag found in neither `content` nor `avoiding`."""
    while f"${tag}" in content or f"${tag}" in avoiding:
        tag += "_"
    return f"${tag}${content}${tag}$"


class Schema:
    """The PostgreSQL schema that holds stepwell's tables."""

    def __init__(self, name: str) -> None:
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= 63):
            raise ConfigError(f"schema must be 1 to 63 bytes of printable text, not {name!r}")
        if name.startswith("pg_") or name == "$user":
            raise ConfigError(f'PostgreSQL reserves the schema name "{name}": choose another')
        self.name = name
        self.quoted = '"' + name.replace('"', '""') + '"'
        self._beside_placeholders = self.quoted.replace("%", "%%")

    def render(self, statement: Statement[Any]) -> str:
        return statement.sql.replace("{schema}", self._beside_placeholders)
