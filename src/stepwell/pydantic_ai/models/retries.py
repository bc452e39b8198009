"""Turns off the retries of the vendors' SDKs, which would be calls that no budget sees."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from stepwell.pydantic_ai.models.chains import unwrapped

_is_ours: ContextVar[bool] = ContextVar("stepwell.pydantic_ai.sending", default=False)


@contextmanager
def without_retries(model: Model, settings: ModelSettings | None) -> Iterator[ModelSettings | None]:
    """Yields the settings to send. The model's client goes on retrying for its other users."""
    model = unwrapped(model)
    if model.provider is not None and "max_retries" not in model.unsupported_settings:
        settings = {**(settings or {}), "max_retries": 0}
    # botocore has no setting for one request. It obeys the first of its handlers that answers.
    if events := getattr(getattr(getattr(model, "client", None), "meta", None), "events", None):
        for operation in ("Converse", "ConverseStream"):
            event = f"needs-retry.bedrock-runtime.{operation}"
            events.register_first(event, _refuse_retry, unique_id=f"stepwell.{event}")
    token = _is_ours.set(True)
    try:
        yield settings
    finally:
        _is_ours.reset(token)


def _refuse_retry(**_: object) -> bool | None:
    return False if _is_ours.get() else None
