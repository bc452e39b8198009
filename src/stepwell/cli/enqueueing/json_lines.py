"""Reads JSON Lines, one line at a time, and adds the line number to any error."""

import io
import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from stepwell.cli.strict_json import parse_object, syntax_problem
from stepwell.errors import InvalidInput
from stepwell.queue.json_text import MAX_VALUE_BYTES

T = TypeVar("T")

# Room for the largest arguments, with spaces, escapes and options.
MAX_LINE_LENGTH = 2 * MAX_VALUE_BYTES


def read(source: io.BufferedReader, convert: Callable[[dict[str, Any]], T]) -> Iterator[T]:
    """Yields `convert` of each line that is not blank. Closes `source`."""
    encoding = json.detect_encoding(source.peek(4)[:4])
    with io.TextIOWrapper(source, encoding, errors="surrogateescape") as text:
        number = 1
        try:
            while line := text.readline(MAX_LINE_LENGTH + 1):
                if (record := _record(line)) is not None:
                    yield convert(record)
                number += 1
        except InvalidInput as error:
            raise InvalidInput(f"line {number}: {error}") from error
        except UnicodeDecodeError:
            raise InvalidInput(
                f"line {number} or a later one is not valid {encoding}: save the text as UTF-8"
            ) from None


def _record(line: str) -> dict[str, Any] | None:
    too_long = len(line) > MAX_LINE_LENGTH and not line.endswith("\n")
    # Files that were joined with cat keep their byte-order marks.
    line = line.lstrip("\ufeff").rstrip()
    if line.lstrip().startswith("["):
        raise InvalidInput(
            "this is a JSON array, but each line must be one object: convert it with jq -c '.[]'"
        )
    if too_long:
        raise InvalidInput(f"it is longer than the limit of {MAX_LINE_LENGTH:,} characters")
    try:
        return parse_object(line) if line else None
    except json.JSONDecodeError as error:
        raise InvalidInput(_advice(error)) from None


def _advice(error: json.JSONDecodeError) -> str:
    rest = error.doc[error.pos :]
    if not rest:
        return (
            "the object does not end on this line: if the file is pretty-printed, convert it "
            "with jq -c .; otherwise the line is cut short"
        )
    if error.msg == "Extra data":
        return f"{rest!r:.30} follows the object: put one object on each line, with no commas"
    return f"{syntax_problem(error)}, near {rest!r:.30}"
