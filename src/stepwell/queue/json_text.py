"""Users' values and text, in forms that PostgreSQL can store."""

import json
from collections.abc import Awaitable, Collection, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import SchemaSerializer, core_schema, to_json, to_jsonable_python

from stepwell.errors import InvalidInput

MAX_VALUE_BYTES = 16 * 2**20

_MASK = '"**********"'
_ANY = SchemaSerializer(core_schema.any_schema(), {"ser_json_inf_nan": "constants"})
_SHORT = 4096  # JSON this short cannot hold an integer too long for Python to read back.


def _plain(value: object, only_set: bool = False, one_way: bool = False) -> Any:
    if isinstance(value, Awaitable):
        raise ValueError(f"it holds a {type(value).__name__}, so an await is missing")
    if isinstance(value, set | frozenset):
        return sorted(value, key=dumps)  # Equal sets must give one unique key.
    if only_set:
        return _ANY.to_python(
            value, mode="json", by_alias=False, round_trip=True, exclude_unset=True
        )
    return to_jsonable_python(value, by_alias=False, round_trip=not one_way)


def _holds_secret(value: object) -> bool:
    if isinstance(value, BaseModel):
        value = dict(value)
    elif is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, Collection) and not isinstance(value, str | bytes):
        return any(map(_holds_secret, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, SecretStr | SecretBytes | Secret)


_encoders = {
    (only_set, one_way): json.JSONEncoder(
        ensure_ascii=False,
        allow_nan=one_way,
        separators=(",", ":"),
        default=partial(_plain, only_set=only_set, one_way=one_way),
    )
    for only_set in (False, True)
    for one_way in (False, True)
}


def dumps(value: object, *, only_set: bool = False, one_way: bool = False) -> str:
    """Write JSON that a `json` column stores without loss, including NUL and lone surrogates.

    With `only_set`, models' unset fields are left out. `one_way` is for text that is never
    read back, which may have NaN and models' computed fields.
    """
    encoder = _encoders[only_set, one_way]
    try:
        text = encoder.encode(value)
    except TypeError:  # Only pydantic can write a dict key such as a UUID.
        text = encoder.encode(_plain(value, only_set, one_way))
    if _MASK in text and _holds_secret(value):
        raise ValueError("a secret would be stored as asterisks; pass its name instead")
    # Python's escape for a lone surrogate is also JSON's.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def encode(
    value: object, what: str, limit: int = MAX_VALUE_BYTES, *, only_set: bool = False
) -> str:
    """Write a user's value as JSON, or refuse it with a message that starts with `what`."""
    try:
        text = dumps(value, only_set=only_set)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"{what} cannot be stored as JSON: {error}") from None
    if len(text) * 4 > limit and (size := len(text.encode())) > limit:
        raise InvalidInput(f"{what} takes {size:,} bytes as JSON, past the limit of {limit:,}")
    return text


def encode_quickly(value: object, what: str) -> str:
    """Like `encode`, but several times as fast for a short value.

    Do not use the result in keys or comparisons: a value that JSON has no form for, such as a set,
    may be written differently.
    """
    try:
        text = to_json(value, by_alias=False, round_trip=True).decode()
    except ValueError:
        return encode(value, what)
    # pydantic accepts huge integers, NaN, infinity and secrets, which `encode` may have to refuse.
    if len(text) > _SHORT or "NaN" in text or "Infinity" in text or _MASK in text:
        return encode(value, what)
    return text


def clean(text: str, limit: int) -> str:
    """Make text safe for a `text` or `jsonb` column.

    NUL and lone surrogates are escaped. Text longer than `limit` has its middle cut out.
    """
    if len(text) > limit:
        half = limit // 2
        text = f"{text[:half]} [... {len(text) - 2 * half:,} characters cut ...] {text[-half:]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
