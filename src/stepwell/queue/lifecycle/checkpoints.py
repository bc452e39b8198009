"""What a running job stores about itself: its checkpoint, its progress and its meta."""

from typing import Literal

from stepwell.queue import json_text
from stepwell.queue.db.statement import Statement, scalar
from stepwell.queue.jobs.new_job import MAX_META_BYTES
from stepwell.queue.lifecycle.claim import Claim

Slot = Literal["checkpoint", "progress", "meta"]

_LIMITS: dict[Slot, int] = {
    "checkpoint": json_text.MAX_VALUE_BYTES,
    "progress": 2**16,
    "meta": MAX_META_BYTES,
}


def encode(slot: Slot, value: object) -> str:
    return json_text.encode(value, f"the {slot}", _LIMITS[slot])


def save(claim: Claim, slot: Slot, encoded: str) -> Statement[bool]:
    """Saves one of the three. Returns False if the claim no longer holds."""
    function = "save_meta" if slot == "meta" else "save_on_job"
    return Statement(
        f"select {{schema}}.{function}(%(id)s, %(token)s, p_{slot} => %(value)s)",
        {"id": claim.id, "token": claim.token, "value": encoded},
        scalar,
        len(encoded),
    )
