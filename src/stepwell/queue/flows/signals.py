"""Named events that jobs wait for, and the statements that send and read them."""

import json
from dataclasses import dataclass
from typing import Any

from stepwell.errors import InvalidInput
from stepwell.queue import checks, json_text
from stepwell.queue.db.statement import Rows, Statement, scalar
from stepwell.queue.encryption import envelope
from stepwell.queue.encryption.keyring import Keyring
from stepwell.queue.jobs.returns import Wait, signal_name
from stepwell.queue.lifecycle.claim import Claim


@dataclass(frozen=True, slots=True)
class Signal:
    """How a wait ended: with the sender's `payload`, or `timed_out`."""

    name: str
    payload: Any = None
    timed_out: bool = False


def send(
    name: str, payload: object, keep: checks.Duration, notify: bool, keyring: Keyring | None = None
) -> Statement[bool]:
    text = json_text.encode(payload, "a signal's payload")
    # An encrypted job would decrypt it, and so take another job's secret for the sender's words.
    if keyring is None and envelope.sealed_in(text):
        raise InvalidInput(
            "a signal's payload has the form of an encrypted value: "
            "send it with encrypted=True, or inside an object of your own"
        )
    return Statement(
        "select {schema}.send_encoded_signal(%(name)s, %(payload)s, %(keep)s, %(notify)s)",
        {
            "name": signal_name(name).encode(),
            "payload": (keyring.encrypt(text) if keyring else text).encode(),
            "keep": checks.seconds("keep", keep),
            "notify": notify,
        },
        scalar,
    )


def ask(claim: Claim, name: str, timeout: checks.Duration) -> Statement[Signal | Wait | None]:
    """Returns the `Signal` if it was sent or has timed out, and a `Wait` if it is pending.

    Returns None if the claim no longer holds.
    """

    def read(rows: Rows) -> Signal | Wait | None:
        if not rows:
            return None
        answer, payload, seconds_left = rows[0]
        if answer == "pending":
            return Wait(seconds_left, signal=name)
        return Signal(name, json.loads(payload or "null"), answer == "timed out")

    return Statement(
        "select * from {schema}.ask_signal(%(id)s, %(token)s, %(name)s, %(timeout)s)",
        {
            "id": claim.id,
            "token": claim.token,
            "name": signal_name(name),
            "timeout": checks.seconds("timeout", timeout),
        },
        read,
    )
