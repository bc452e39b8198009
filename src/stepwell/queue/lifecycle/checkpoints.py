"""What a running job stores about itself: its checkpoint and its progress."""

from typing import Literal

from stepwell.queue import json_text
from stepwell.queue.db.statement import Statement, scalar
from stepwell.queue.lifecycle.claim import Claim

Slot = Literal["checkpoint", "progress"]

_LIMITS: dict[Slot, int] = {"checkpoint": json_text.MAX_VALUE_BYTES, "progress": 2**16}


def encode(slot: Slot, value: object) -> str:
    return json_text.encode(value, f"the {slot}", _LIMITS[slot])


def save(claim: Claim, slot: Slot, encoded: str) -> Statement[bool]:
    """Saves the checkpoint or the progress. Returns False if the claim no longer holds."""
    return Statement(
        f"select {{schema}}.save_on_job(%(id)s, %(token)s, p_{slot} => %(value)s)",
        {"id": claim.id, "token": claim.token, "value": encoded},
        scalar,
        len(encoded),
    )
