"""How an encrypted value is stored: `{"$encrypted": "KEY_ID.TOKEN"}`. Nothing here needs a key."""

import re
from typing import Any, TypeGuard

from stepwell.queue import json_text

FIELD = "$encrypted"
HIDDEN = "(encrypted)"
"""The text shown in place of an encrypted value, and stored as an encrypted error's message."""

KEY_ID_PATTERN = r"([0-9a-f]{8})\.gAAAAA"
"""Matches a key's id and the start of a Fernet token, in both Python and PostgreSQL."""
SEALED = re.compile(KEY_ID_PATTERN + "[A-Za-z0-9_=-]+")

_OPENING = f'{{"{FIELD}":'

# Matches an encrypted value at any depth, as in a follow-up's arguments, even if a preview has cut
# it short.
_ANYWHERE = re.compile(rf'\{{\s*"{re.escape(FIELD)}":\s*"{KEY_ID_PATTERN}[\w=-]*("\s*\}}|"?$)')


def wrap(sealed: str) -> str:
    return json_text.dumps({FIELD: sealed})


def conceal(text: str) -> str:
    """Replace each envelope in a JSON text with `HIDDEN`."""
    return _ANYWHERE.sub(f'"{HIDDEN}"', text)


def is_encrypted(value: object) -> TypeGuard[dict[str, Any]]:
    """Whether stored arguments, or a result or a checkpoint, are an envelope."""
    return (
        isinstance(value, dict)
        and len(value) == 1
        and isinstance(sealed := value.get(FIELD), str)
        and SEALED.fullmatch(sealed) is not None
    )


def sealed_in(text: str) -> str | None:
    """Return the sealed content if the JSON text is an envelope, and otherwise None."""
    if not text.startswith(_OPENING):
        return None
    sealed = text[len(_OPENING) :].strip(' "}')
    return sealed if SEALED.fullmatch(sealed) else None
