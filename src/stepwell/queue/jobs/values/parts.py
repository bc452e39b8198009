"""Looking inside a value, and comparing two values by everything that a worker can see."""

import copy
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping, Set
from dataclasses import fields, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal
from uuid import UUID

from pydantic import BaseModel

SCALARS = frozenset({str, int, float, bool, type(None)})

# Drivers and libraries hand out their own subclasses of these, which stand for the same value.
_PLAIN_VALUES = (datetime, date, time, timedelta, UUID, Decimal)

Shape = Literal["model", "dataclass", "dict", "sequence", "set", "time", "other"]

_SHAPES: list[tuple[Any, Shape]] = [
    (BaseModel, "model"),
    (dict, "dict"),
    (list | tuple | deque, "sequence"),
    (Set, "set"),
    (datetime | time, "time"),
]


@lru_cache(maxsize=1024)
def shape_of(kind: type) -> Shape:
    """Classify a type. Asking `isinstance` about a model is too slow to do for every value."""
    for bases, shape in _SHAPES:
        if issubclass(kind, bases):
            return shape
    return "dataclass" if is_dataclass(kind) else "other"


def parts(value: Any) -> dict[str, Any]:
    """Return the values inside a container, a model or a dataclass, by position, key or name."""
    match shape_of(value.__class__):
        case "model":
            declared = value.__pydantic_fields__
            own = {name: part for name, part in vars(value).items() if name in declared}
            return own | (value.__pydantic_extra__ or {})
        case "dict":
            return {str(key): part for key, part in value.items()}
        case "sequence":
            return {str(position): part for position, part in enumerate(value)}
        case "dataclass":
            return {each.name: getattr(value, each.name, None) for each in fields(value)}
    return {}


def with_parts(value: Any, changed: Mapping[str, Any]) -> Any:
    """Return a copy of `value` in which these `parts` are replaced. No validator runs."""
    if isinstance(value, tuple):
        return tuple.__new__(type(value), (parts(value) | dict(changed)).values())
    result = copy.copy(value)
    keys = {str(key): key for key in value} if isinstance(value, dict) else {}
    for name, part in changed.items():
        if isinstance(value, dict):
            result[keys[name]] = part
        elif isinstance(value, list | deque):
            result[int(name)] = part
        elif isinstance(value, BaseModel) and name not in vars(value):
            result.model_extra[name] = part
        else:
            object.__setattr__(result, name, part)
    return result


def shapes_in(value: Any) -> set[Shape]:
    """Return the shapes of the value and of all that it holds. The value must hold no cycle."""
    shapes, left = set(), [value]
    while left:
        shapes.add(shape := shape_of((each := left.pop()).__class__))
        if shape == "dict":
            each = each.values()
        elif shape not in ("sequence", "set"):
            each = parts(each).values()
        left += [part for part in each if type(part) not in SCALARS]
    return shapes


def same(one: Any, other: Any) -> bool:
    """Like `==`, but types, the fields that are set and offsets from UTC must match too."""
    kind: Any = type(one)
    if kind is not type(other):
        if kind is int and type(other) is float:  # A dataclass's `float` field may hold an int.
            return bool(one == other)
        if type(other) not in _PLAIN_VALUES or not isinstance(one, type(other)):
            return False
        kind = type(other)
    if kind in SCALARS:
        return bool(one == other)
    match shape_of(kind):
        case "sequence":
            return len(one) == len(other) and all(map(same, one, other))
        case "dict":
            return _same_keys(one, other) and all(map(same, one.values(), map(other.get, one)))
        case "set":
            return _same_keys(one, other)
        case "model":
            return (
                one.__pydantic_fields_set__ == other.__pydantic_fields_set__
                and same(one.__pydantic_private__, other.__pydantic_private__)
                and same(parts(one), parts(other))
            )
        case "dataclass":
            return same(parts(one), parts(other))
        case "time":
            # A time of day in a named zone has no offset, and equals one with no zone.
            both_or_neither = (one.tzinfo is None) == (other.tzinfo is None)
            return bool(both_or_neither and one == other and one.utcoffset() == other.utcoffset())
    return _same_objects(one, other)


def _same_keys(one: Any, other: Any) -> bool:
    if len(one) != len(other):
        return False
    if isinstance(one, OrderedDict):
        return all(map(same, one, other))
    keys = {key: key for key in other}
    return all(key in keys and same(key, keys[key]) for key in one)


def _same_objects(one: Any, other: Any) -> bool:
    if isinstance(one, Iterator):
        return False  # Comparing would use it up.
    if one is other:
        return True
    if not any("__eq__" in vars(kind) for kind in type(one).__mro__[:-1]):
        state = one.__getstate__()
        return state is not None and same(state, other.__getstate__())
    equal = one == other
    return bool(equal.all() if hasattr(equal, "all") else equal)  # An array compares its items.
