"""Fields of a job's record that do more than return a value when they are read."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from stepwell.errors import ResultNotStored

Record = TypeVar("Record", bound=type)


@dataclass(frozen=True)
class LeftOut:
    """Takes the place of a large value that is still in the database."""

    size: int
    """About how many bytes the value takes as stored."""
    fetch: Callable[[], Any] | None = None

    def __repr__(self) -> str:
        return "<large, not read yet>"


def guarded(*names: str) -> Callable[[Record], Record]:
    """Guard these fields of a `JobRecord` dataclass. It must be applied after `dataclass`."""

    def guard(record: Record) -> Record:
        for name in names:
            setattr(record, name, _Guard(name))
        return record

    return guard


class JobRecord:
    """A base for dataclasses with an `id`, a `result` and a `result_error`.

    Printing, comparing and copying such a record work even if its result was not stored.
    """

    def __repr__(self: Any) -> str:
        shown = ", ".join(f"{each.name}={vars(self)[each.name]!r}" for each in fields(self))
        return f"{type(self).__name__}({shown})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, JobRecord) or type(other) is not type(self):
            return NotImplemented
        return self is other or self.__getstate__() == other.__getstate__()

    def __hash__(self) -> int:
        return hash(vars(self)["id"])

    def __getstate__(self) -> dict[str, Any]:
        return {name: peek(self, name) for name in vars(self)}


def peek(record: JobRecord, name: str) -> Any:
    """Return a field's value. A value that was left out is fetched, but not kept in the record."""
    value = vars(record)[name]
    if isinstance(value, LeftOut):
        assert value.fetch is not None
        return value.fetch()
    return value


def left_out(record: JobRecord) -> dict[str, LeftOut]:
    return {name: value for name, value in vars(record).items() if isinstance(value, LeftOut)}


def put(record: JobRecord, name: str, value: object) -> None:
    vars(record)[name] = value


class _Guard:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, record: Any, kind: type | None = None) -> Any:
        if record is None:
            raise AttributeError(self._name)  # As for any other field that has no default.
        if self._name == "result" and (error := record.result_error) is not None:
            raise ResultNotStored(
                f"job {record.id} completed, but its result was not stored: {error.message}"
            )
        put(record, self._name, value := peek(record, self._name))
        return value

    def __set__(self, record: JobRecord, value: object) -> None:
        put(record, self._name, value)
