"""What JSON cannot say about a value: a time's named zone, and that a stored field is unset.

The notes have the shape of the value: `{"in": {"order": {"unset": ["id"]}}}`. They are stored in an
extra first member of the arguments, under the same name as the member that follows it. JSON readers
keep the last of two such members, so unique keys, filters, SQL and older nodes never see the notes.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Literal, get_origin
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from stepwell.queue import json_text
from stepwell.queue.jobs.values.parts import SCALARS, parts, same, shape_of, with_parts

Notes = dict[str, Any]

_FIELD = "$notes"
_NAME = re.compile(r'\{("(?:[^"\\]|\\.)*":)')
_OPENING = re.compile(_NAME.pattern + r'(?=\{"\$notes":)')
_NO_NAME = '"":'
_EMPTY_FACTORIES = (list, dict, set, frozenset, tuple)


def of(value: Any, every_field: bool = False) -> Notes:
    """Return the notes for a value.

    They list the unset fields that must be stored, or all unset fields if `every_field` is true.
    """
    if isinstance(value, datetime):
        zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
        return {"zone": zone, "fold": value.fold} if zone else {}
    notes: Notes = {}
    inside = parts(value)
    if shape_of(value.__class__) == "model":
        for name in [name for name in inside if name not in value.__pydantic_fields_set__]:
            if every_field or _must_be_stored(value, name):
                notes.setdefault("unset", []).append(name)
            else:
                del inside[name]
    for name, part in inside.items():
        if type(part) not in SCALARS and (inner := of(part, every_field)):
            notes.setdefault("in", {})[name] = inner
    return notes


def with_stored_fields_set(value: Any, notes: Notes) -> Any:
    """Return a copy of the value for which `exclude_unset` keeps the fields that the notes list."""
    return _changed(value, notes, set.update)


def restored(value: Any, notes: Notes) -> Any:
    """Apply notes to a value that was read back. A note that fits nothing is ignored."""
    return _changed(value, notes, set.difference_update)


def attached(text: str, notes: Notes) -> str:
    """Add notes to the JSON text of an object."""
    if not notes or (first := _NAME.match(text)) is None:
        return text
    return f"{first[0]}{json_text.dumps({_FIELD: notes})},{text[1:]}"


def detached(text: str) -> tuple[str, Notes]:
    """Return the JSON text without its notes, and the notes."""
    if _FIELD in text and (opening := _OPENING.match(text)):
        with suppress(ValueError, RecursionError):
            member, end = json.JSONDecoder().raw_decode(text, opening.end())
            if text.startswith("," + ("" if opening[1] == _NO_NAME else opening[1]), end):
                return "{" + text[end + 1 :], member[_FIELD]
    return text, {}


def parsed(text: str) -> Any:
    """Parse a value that will be written again, and keep its notes under the empty name."""
    text, notes = detached(text)
    return {"": {_FIELD: notes}, **json.loads(text)} if notes else json.loads(text)


def _must_be_stored(model: BaseModel, name: str) -> bool:
    """Whether the reader could not work out this unset field by itself."""
    field, value = model.__pydantic_fields__.get(name), getattr(model, name)
    if field is None or get_origin(field.annotation) is Literal:  # It may be a union's tag.
        return True
    if field.default_factory is None:
        return not same(value, field.default)
    factory: Any = field.default_factory
    return not (factory in _EMPTY_FACTORIES and same(value, factory()))


def _changed(value: Any, notes: Any, mark: Callable[[set[str], list[str]], None]) -> Any:
    match value, notes:
        case datetime(), {"zone": str(zone), "fold": 0 | 1 as fold}:
            return _in_zone(value, zone, fold)
        case _, {"in": dict(inner)}:
            inside = parts(value)
            changed = {k: _changed(inside[k], inner[k], mark) for k in inner.keys() & inside}
            value = with_parts(value, changed) if changed else value
    match value, notes:
        case BaseModel(), {"unset": list(names)}:
            value = with_parts(value, {})
            mark(value.model_fields_set, [name for name in names if isinstance(name, str)])
    return value


def _in_zone(moment: datetime, key: str, fold: int) -> datetime:
    try:
        zone = ZoneInfo(key)
    except (LookupError, ValueError, OSError):
        return moment
    local = moment.replace(tzinfo=zone, fold=fold)
    stored, known = moment.utcoffset(), local.utcoffset()
    if stored is None or known is None:
        return moment
    # JSON has no seconds in an offset. A larger difference means that the zone's rules changed.
    return local if abs(stored - known) < timedelta(minutes=1) else moment.astimezone(zone)
