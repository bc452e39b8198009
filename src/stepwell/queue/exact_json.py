"""Reads JSON that a person wrote, and refuses whatever would not come through as it was written."""

import json
from collections import Counter
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn

from stepwell.errors import InvalidInput


def loads(text: str) -> Any:
    """Raises `JSONDecodeError` for bad syntax, and `InvalidInput` for what would be changed."""
    return _decoder.decode(text)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InvalidInput(f'the key "{key:.60}" appears twice: keep one')
    return found


def _float(text: str) -> float:
    value = float(text)
    if repr(value) == text:
        return value
    try:
        written = Decimal(text)
        # 0.10000000000000001 is how some programs print 0.1, and loses nothing.
        reprinted = f"{value:.{len(written.as_tuple().digits) - 1}e}"
        if written in (Decimal(repr(value)), Decimal(reprinted)):
            return value
    except InvalidOperation:
        pass
    raise InvalidInput(f"the number {text:.60} would become {value}: write it as a string")


def _integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise InvalidInput(
            f"a number of {len(text):,} digits is too long: write it as a string"
        ) from None


def _constant(text: str) -> NoReturn:
    raise InvalidInput(f"{text} is not a JSON value: write null, or a string")


_decoder = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=_float, parse_int=_integer, parse_constant=_constant
)
