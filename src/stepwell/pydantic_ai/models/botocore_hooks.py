"""botocore has no settings for one request, so its events serve instead.

The handlers stay on the client, and do nothing during the requests of its other users.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from pydantic_ai.models import Model

_sent_headers: ContextVar[dict[str, str] | None] = ContextVar("stepwell.botocore", default=None)


@contextmanager
def one_attempt(model: Model) -> Iterator[dict[str, str]]:
    """Keeps botocore from retrying. Yields a dict that receives the headers that it sends."""
    if events := getattr(getattr(getattr(model, "client", None), "meta", None), "events", None):
        for operation in ("Converse", "ConverseStream"):
            for name, handler in (("needs-retry", _refuse_retry), ("before-send", _note_headers)):
                event = f"{name}.bedrock-runtime.{operation}"
                events.register_first(event, handler, unique_id=f"stepwell.{event}")
    headers: dict[str, str] = {}
    token = _sent_headers.set(headers)
    try:
        yield headers
    finally:
        _sent_headers.reset(token)


def _refuse_retry(**_: Any) -> bool | None:
    # botocore obeys the first handler that answers with anything but None.
    return None if _sent_headers.get() is None else False


def _note_headers(**event: Any) -> None:
    if (headers := _sent_headers.get()) is not None:
        for name, value in event["request"].headers.items():
            headers[name.lower()] = value.decode("latin-1") if isinstance(value, bytes) else value
