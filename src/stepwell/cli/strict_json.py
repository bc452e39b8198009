"""Reads a JSON object, and refuses whatever would not come through as it was written."""

import json
from typing import Any

from stepwell.errors import InvalidInput
from stepwell.queue import exact_json


def parse_object(text: str) -> dict[str, Any]:
    """Parses a JSON object. Bad syntax raises `JSONDecodeError`, for the caller to explain."""
    try:
        text.encode()
        value = exact_json.loads(text)
    except UnicodeEncodeError as error:  # Bytes that were not text arrive as lone surrogates.
        raise InvalidInput(
            f"column {error.start + 1} is not valid UTF-8: save the text as UTF-8"
        ) from None
    except RecursionError:
        raise InvalidInput("the JSON is nested too deeply") from None
    if not isinstance(value, dict):
        raise InvalidInput(f"expected a JSON object, in braces, not {text.strip():.40}")
    return value


def object_argument(what: str, text: str) -> dict[str, Any]:
    try:
        return parse_object(text)
    except json.JSONDecodeError as error:
        raise InvalidInput(
            f"""{what}: {syntax_problem(error)}: write it like '{{"name": "value"}}'"""
        ) from None
    except InvalidInput as error:
        raise InvalidInput(f"{what}: {error}") from None


def syntax_problem(error: json.JSONDecodeError) -> str:
    cause = error.msg.removesuffix(" at")
    return f"not valid JSON ({cause[0].lower()}{cause[1:]} at column {error.pos + 1})"
