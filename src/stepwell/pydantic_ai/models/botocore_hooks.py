"""botocore has no settings for one request, so its events serve instead.

The handlers stay on the client, and do nothing during the requests of its other users.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from anyio.to_thread import current_default_thread_limiter
from pydantic_ai.models import Model


@dataclass
class Watch:
    """What botocore has done for one request."""

    is_unsent: bool = False
    """True only if the model sends through botocore, and no request has left."""
    is_over: bool = False
    secrets: dict[str, str] = field(default_factory=dict)
    """The headers that were sent, and the keys that signed them."""


_watch: ContextVar[Watch | None] = ContextVar("stepwell.botocore", default=None)


@contextmanager
def one_attempt(model: Model) -> Iterator[Watch]:
    """Keeps botocore from retrying, and gives its request a thread."""
    events = getattr(getattr(getattr(model, "client", None), "meta", None), "events", None)
    if events is None:
        yield Watch()
        return
    for operation in ("Converse", "ConverseStream"):
        for name, handler in _HANDLERS.items():
            event = f"{name}.bedrock-runtime.{operation}"
            events.register_first(event, handler, unique_id=f"stepwell.{event}")
    # A model of a user's own may call another operation, which the handlers would not see.
    is_converse = any(kind.__name__ == "BedrockConverseModel" for kind in type(model).__mro__)
    token = _watch.set(watch := Watch(is_unsent=is_converse))
    try:
        with _extra_thread():
            yield watch
    finally:
        watch.is_over = True
        _watch.reset(token)


@contextmanager
def _extra_thread() -> Iterator[None]:
    """A request blocks a thread of anyio's pool, which the whole event loop shares."""
    pool = current_default_thread_limiter()
    pool.total_tokens += 1
    try:
        yield
    finally:
        pool.total_tokens = max(pool.total_tokens - 1, 1)  # The program may have resized it.


def _refuse_retry(**_: Any) -> bool | None:
    # botocore obeys the first handler that answers with anything but None.
    return None if _watch.get() is None else False


def _note_keys(**event: Any) -> None:
    if (watch := _watch.get()) is not None and event["signature_version"] == "v4":
        signer = event["request_signer"]
        auth = signer.get_auth_instance(event["signing_name"], event["region_name"], "v4")
        watch.secrets["access key"] = auth.credentials.access_key
        watch.secrets["secret key"] = auth.credentials.secret_key


def _note_sending(**event: Any) -> None:
    if (watch := _watch.get()) is None:
        return
    watch.is_unsent = False
    # The thread outlives a call that has timed out, and that call was reported as not sent.
    if watch.is_over:
        raise TimeoutError("the call ended before its request was sent")
    for name, value in event["request"].headers.items():
        watch.secrets[name.lower()] = value.decode("latin-1") if isinstance(value, bytes) else value


_HANDLERS = {"needs-retry": _refuse_retry, "before-sign": _note_keys, "before-send": _note_sending}
