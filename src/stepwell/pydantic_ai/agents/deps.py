"""Noticing that a step has changed its dependencies, which the next job would make anew."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from dataclasses import fields as fields_of
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cached_property
from pathlib import PurePath
from types import SimpleNamespace
from uuid import UUID

from pydantic import BaseModel

_DEEPEST = 8
_VALUES = (str, bytes, int, type(None), date, time, timedelta, UUID, PurePath, frozenset)


@dataclass(frozen=True)
class _Fields:
    by_name: dict[object, object]


@dataclass(eq=False)
class _Object:
    value: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Object) and other.value is self.value


def snapshot(value: object, depth: int = 0) -> object:
    """A copy of the plain data in a value. Objects within it, such as clients, are not opened."""
    if isinstance(value, _VALUES):
        return value
    if isinstance(value, float | Decimal):
        return repr(value)  # NaN is not equal to itself.
    if depth < _DEEPEST and (fields := _fields(value, depth)) is not None:
        return _Fields({name: snapshot(each, depth + 1) for name, each in fields.items()})
    if depth < _DEEPEST and isinstance(value, list | tuple):
        return [snapshot(each, depth + 1) for each in list(value)]
    return set(value) if isinstance(value, set) else _Object(value)


def lost_changes(
    before: object, now: object, fresh: object, path: str = "deps", depth: int = 0
) -> Iterator[str]:
    """The parts of `now` that have changed since the snapshot `before`, and that `fresh` lacks.

    A part that both share, such as a list at the top of a module, lasts as it would in a plain run.
    """
    if now is fresh or (after := snapshot(now, depth)) == before:
        return
    ours, theirs = _fields(now, depth), _fields(fresh, depth)
    if isinstance(before, _Fields) and ours is not None and theirs is not None:
        for name in {**before.by_name, **ours}:
            place = f"{path}[{name!r}]" if isinstance(now, dict) else f"{path}.{name}"
            yield from lost_changes(
                before.by_name.get(name), ours.get(name), theirs.get(name), place, depth + 1
            )
    elif after != snapshot(fresh, depth):
        yield path


def _fields(value: object, depth: int) -> Mapping[object, object] | None:
    """Caches are left out: a `cached_property`, and a name with a leading underscore."""
    if isinstance(value, dict):
        return dict(value)
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields_of(value)]
    elif isinstance(value, list | tuple | set):
        return None
    elif isinstance(value, BaseModel | SimpleNamespace) or (
        not depth and hasattr(value, "__dict__")
    ):
        names = list(vars(value))
    else:
        return None
    return {
        name: getattr(value, name, None)
        for name in names
        if not name.startswith("_")
        and not isinstance(getattr(type(value), name, None), cached_property)
    }
