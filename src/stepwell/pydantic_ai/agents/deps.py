"""Noticing that a step has changed its dependencies, which the next job would make anew."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from dataclasses import fields as fields_of
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel

_DEEPEST = 8
_SIMPLE = (str, bytes, int, float, type(None))


@dataclass(frozen=True)
class _Fields:
    by_name: dict[Any, object]


def snapshot(value: object, depth: int = _DEEPEST) -> object:
    """A copy of the plain data in a value. Other objects, such as clients, are not looked into."""
    if isinstance(value, _SIMPLE):
        return value
    if depth and (fields := _fields(value)) is not None:
        return _Fields({name: snapshot(each, depth - 1) for name, each in fields.items()})
    if depth and isinstance(value, list | tuple):
        return [snapshot(each, depth - 1) for each in list(value)]
    return set(value) if isinstance(value, set) else id(value)


def lost_changes(before: object, now: object, fresh: object, path: str) -> Iterator[str]:
    """The parts of `now` that have changed since the snapshot `before`, and that `fresh` lacks.

    A part that both share, such as a list at the top of a module, lasts as it would in a plain run.
    """
    if now is fresh or (after := snapshot(now)) == before:
        return
    ours, theirs = _fields(now), _fields(fresh)
    if isinstance(before, _Fields) and ours is not None and theirs is not None:
        for name in {**before.by_name, **ours}:
            place = f"{path}[{name!r}]" if isinstance(now, dict) else f"{path}.{name}"
            yield from lost_changes(
                before.by_name.get(name), ours.get(name), theirs.get(name), place
            )
    elif after != snapshot(fresh):
        yield path


def _fields(value: object) -> Mapping[Any, object] | None:
    """A name with a leading underscore is left out: it is the way to keep a cache for one job."""
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, BaseModel | SimpleNamespace):
        names = list(vars(value))
    elif is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields_of(value)]
    else:
        return None
    return {name: getattr(value, name, None) for name in names if not name.startswith("_")}
