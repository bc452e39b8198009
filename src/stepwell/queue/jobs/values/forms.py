"""The ways to write a call's arguments as JSON."""

import json
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from stepwell.errors import InvalidInput
from stepwell.queue import json_text
from stepwell.queue.jobs.values import notes
from stepwell.queue.jobs.values.parts import parts, shapes_in

NOT_STORABLE = (
    "cannot be stored as JSON: it would be read back as another value. Annotate it with its exact "
    "type, and see that JSON keeps all of it: no private or excluded field that differs from its "
    "default, and no model that validating or serializing changes. A model can also be passed as "
    "a dict"
)
"""What to say of a value that none of its `candidates` gives back."""


def whole(worker: str, values: Mapping[str, Any]) -> str:
    """Write every field of every value, so that equal values give equal JSON."""
    return _encoded(worker, values, only_set=False)


def as_set(worker: str, values: Mapping[str, Any]) -> str:
    """Write arguments whose types are not known, with only the fields that are set."""
    return next(candidates(worker, values, whole(worker, values), {}))


def candidates(
    worker: str, values: Mapping[str, Any], whole_text: str, given: Mapping[str, Any]
) -> Iterator[str]:
    """Yield texts that may be read back as `values`, the best one first.

    `values` is what validation made of `given`, and `whole_text` is from `whole`.
    """
    shapes = shapes_in(values)
    found = notes.of(values) if "model" in shapes or "time" in shapes else {}
    if "model" in shapes:
        yield notes.attached(_only_set(worker, values, found), found)
        # A union may need the unset fields to tell its members apart.
        yield notes.attached(whole_text, notes.of(values, every_field=True))
    else:
        yield notes.attached(whole_text, found)
    # A validator that changes its value must get the caller's input, and not its own output.
    for raw in ({**values, **given}, given):
        with suppress(InvalidInput, RecursionError):
            yield notes.attached(_only_set(worker, raw, notes.of(raw)), found)


def _only_set(worker: str, values: Mapping[str, Any], found: notes.Notes) -> str:
    return _encoded(worker, notes.with_stored_fields_set(dict(values), found), only_set=True)


def _encoded(worker: str, values: Mapping[str, Any], only_set: bool) -> str:
    try:
        text = json_text.encode(values, f"{worker}: the set of arguments", only_set=only_set)
    except InvalidInput:
        for name, value in values.items():
            json_text.encode(value, f'{worker}: argument "{name}"')
        raise
    if "[" in text and "set" in shapes_in(values):
        return json_text.dumps(_with_sets_sorted(values, json.loads(text)))
    return text


def _with_sets_sorted(value: Any, written: Any) -> Any:
    """Sort the lists that pydantic wrote for sets. Their order differs from process to process."""
    if isinstance(value, BaseModel) and value.__pydantic_root_model__:
        value = parts(value)["root"]
    if isinstance(value, Set) and isinstance(written, list):
        if len(value) == len(written) and all(isinstance(each, Set) for each in value):
            written = [sorted(each, key=json_text.dumps) for each in written]
        return sorted(written, key=json_text.dumps)
    if not isinstance(written, dict | list):
        return written
    inside = parts(value)
    if isinstance(written, list):
        return [_with_sets_sorted(inside.get(str(at)), each) for at, each in enumerate(written)]
    if isinstance(value, dict) and len(value) == len(written):  # JSON may spell the keys otherwise.
        inside = dict(zip(written, value.values(), strict=True))
    return {name: _with_sets_sorted(inside.get(name), each) for name, each in written.items()}
