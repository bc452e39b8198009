"""Looking inside a value, and comparing two values by everything that a worker can see."""

import copy
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping, Set
from dataclasses import fields, is_dataclass
from datetime import datetime, time
from typing import Any

from pydantic import BaseModel

SCALARS = frozenset({str, int, float, bool, type(None)})


def parts(value: Any) -> dict[str, Any]:
    """Return the values inside a container, a model or a dataclass, by position, key or name."""
    if isinstance(value, BaseModel):
        declared = {k: v for k, v in vars(value).items() if k in type(value).model_fields}
        return declared | (value.model_extra or {})
    if isinstance(value, dict):
        return {str(key): part for key, part in value.items()}
    if isinstance(value, list | tuple | deque):
        return {str(position): part for position, part in enumerate(value)}
    if is_dataclass(value) and not isinstance(value, type):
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


def kinds_in(value: Any) -> set[type]:
    """Return the types of the value and of all that it holds. The value must hold no cycle."""
    kinds, left = set(), [value]
    while left:
        kinds.add(type(each := left.pop()))
        if isinstance(each, list | tuple | Set):
            inner: Any = each
        else:
            inner = (each if isinstance(each, dict) else parts(each)).values()
        left += [part for part in inner if type(part) not in SCALARS]
    return kinds


def same(one: Any, other: Any) -> bool:
    """Like `==`, but types, the fields that are set and offsets from UTC must match too."""
    kind = type(one)
    if kind is not type(other):
        return False
    if kind in SCALARS:
        return bool(one == other)
    if isinstance(one, list | tuple | deque):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, dict | Set):
        return _same_keyed(one, other)
    if isinstance(one, BaseModel):
        return (
            one.model_fields_set == other.model_fields_set
            and same(one.__pydantic_private__, other.__pydantic_private__)
            and same(parts(one), parts(other))
        )
    if is_dataclass(one) and not isinstance(one, type):
        return same(parts(one), parts(other))
    if isinstance(one, datetime | time):
        return bool(one == other and one.utcoffset() == other.utcoffset())
    return _same_objects(one, other)


def _same_keyed(one: Any, other: Any) -> bool:
    keys = {key: key for key in other}
    if len(one) != len(keys) or (isinstance(one, OrderedDict) and list(one) != list(keys)):
        return False
    for key in one:
        if key not in keys or not same(key, keys[key]):
            return False
        if isinstance(one, dict) and not same(one[key], other[key]):
            return False
    return True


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
