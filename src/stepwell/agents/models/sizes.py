"""How large a model's reply may be."""

from stepwell.agents.models.model import ModelError

MIB = 2**20

REPLY_BYTES = 32 * MIB
"""For a whole body, for one event, and for what is kept of a stream.

That is twice what can be stored, since a stream may send its text in pieces and then again whole.
"""
STREAM_BYTES = 256 * MIB
"""With one token to an event, 128,000 tokens take about 40 MiB."""
STREAM_LINES = 2_000_000
"""An event takes two or three lines. Short lines cost time long before they cost bytes."""


def reply_too_large(why: str) -> ModelError:
    """Builds the error for a reply past a limit. A retry would only pay for another."""
    return ModelError(f"the reply is too large: {why}", code="reply_too_large")
