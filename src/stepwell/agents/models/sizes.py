"""How large a model's reply and a stored message may be."""

from stepwell.agents.models import attachment
from stepwell.agents.models.message import Message
from stepwell.agents.models.model import ModelError
from stepwell.errors import InvalidInput
from stepwell.queue import json_text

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


def encode_message(message: Message, what: str) -> str:
    """Writes a message for storage, or refuses it with an error that starts with `what`."""
    try:
        return _encoded(message, what)
    except InvalidInput as error:
        error.retryable = False  # Another attempt at the step would pay for its model calls again.
        raise


def _encoded(message: Message, what: str) -> str:
    """Attachments have a limit of their own, beside that of any stored value."""
    if not message.attachments:
        return json_text.encode_quickly(message.to_json(), what)
    if (size := sum(file.size for file in message.attachments)) > attachment.MAX_BYTES:
        raise InvalidInput(
            f"{what} has {size:,} bytes of attachments, "
            f"past the limit of {attachment.MAX_BYTES // MIB} MiB"
        )
    in_base64 = sum(len(file.data or "") for file in message.attachments)
    return json_text.encode(message.to_json(), what, json_text.MAX_VALUE_BYTES + in_base64)
