"""Hides the credentials that a server or an SDK has quoted in an error."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from stepwell.agents import redact
from stepwell.pydantic_ai.models.failures import causes, is_failed_download
from stepwell.pydantic_ai.models.limits import merged

_HARMLESS_HEADERS = ("host", "user-agent", "accept", "content-type", "x-goog-api-client")
_CLIENT_KEYS = ("api_key", "auth_token", "aws_access_key", "aws_secret_key", "aws_session_token")
_AWS_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_AWS_KEY_ID = re.compile(r"\bA[KS]IA[A-Z0-9]{16}\b")
_QUERY = re.compile(r"(?<=\S\?)[^\s'\"]*=[^\s'\"]*")


def hide_secrets(
    error: BaseException, model: Model, settings: ModelSettings | None, sent: Mapping[str, str]
) -> Callable[[str], str]:
    """Redacts `error` and its causes, since tracebacks are stored. Returns the redaction."""
    headers = {**(merged(model, settings).get("extra_headers") or {}), **sent}
    if provider := model.provider:
        for name in _CLIENT_KEYS:
            headers[name] = getattr(provider.client, name, None)
        headers["key in the environment"] = provider.credential_from_env()
        headers |= {name: os.environ.get(name) for name in _AWS_VARIABLES}
    for each in causes(error):
        # A request that an SDK has kept shows even a token that was fetched for it.
        for holder in (each, getattr(each, "response", None)):
            with suppress(AttributeError, RuntimeError):
                headers.update(holder.request.headers)  # type: ignore[union-attr]
    headers = {
        n: v for n, v in headers.items() if isinstance(v, str) and n not in _HARMLESS_HEADERS
    }
    is_download = is_failed_download(error)

    def hide(text: str) -> str:
        text = _QUERY.sub("[hidden]", text) if is_download else text  # A file's URL may be signed.
        return _AWS_KEY_ID.sub("[hidden]", redact(text, headers=headers, url=model.base_url or ""))

    for each in causes(error):
        each.args = tuple(hide(arg) if isinstance(arg, str) else arg for arg in each.args)
        for name in ("message", "body"):
            if isinstance(text := vars(each).get(name), str):
                setattr(each, name, hide(text))
    return hide
