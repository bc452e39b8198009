"""Serializes stored values for responses, and replaces any ciphertext with a placeholder."""

import json
import re
from dataclasses import fields
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from starlette.responses import Response

from stepwell.agents import Message
from stepwell.queue.encryption.envelope import FIELD, HIDDEN, KEY_ID_PATTERN
from stepwell.queue.jobs.job_error import JobError

INTERNAL = ("native", "marks")
"""The fields of a message that only the runtime and the provider need."""

# Matches an encrypted value at any depth, as in a follow-up's arguments, even if a preview has cut
# it short.
_ENVELOPE = re.compile(rf'\{{\s*"{re.escape(FIELD)}":\s*"{KEY_ID_PATTERN}[\w=-]*("\s*\}}|"?$)')


def conceal(json_text: str) -> str:
    return _ENVELOPE.sub(f'"{HIDDEN}"', json_text)


def dumps(value: object, **options: Any) -> str:
    """Returns JSON, in ASCII by default so that even a lone surrogate arrives unchanged."""
    return conceal(json.dumps(value, default=_plain, allow_nan=False, **options))


def respond(value: object, status: int = 200) -> Response:
    return Response(dumps(value), status, media_type="application/json")


def traceback_of(error: JobError) -> str:
    return "" if error.message == HIDDEN else error.traceback


def _plain(value: Any) -> object:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat()
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, Message):
        return {name: part for name, part in value.to_json().items() if name not in INTERNAL}
    if hasattr(value, "to_json"):
        return value.to_json()
    plain = {field.name: getattr(value, field.name) for field in fields(value)}
    return plain | {"traceback": traceback_of(value)} if isinstance(value, JobError) else plain
