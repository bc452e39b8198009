"""Finds the secrets in a model's settings, and hides them in any text that is to be shown."""

import base64
import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from urllib.parse import SplitResult, parse_qsl, quote, quote_plus, unquote, urlsplit

from stepwell.agents.models.sending import using

CREDENTIAL_NAME = re.compile(r"auth|key|token|secret|password|cookie", re.IGNORECASE)

# Shorter keys are placeholders for local servers, and redacting them would garble error messages.
_SHORTEST_SECRET = 4
# A value this long may be a key whatever it is called.
_SHORTEST_UNNAMED_SECRET = 20
_PUBLIC_NAMES = ("api-version", "anthropic-beta")


class Secrets:
    def __init__(self) -> None:
        self._spellings: list[str] = []

    def add(self, secrets: Iterable[str]) -> None:
        spellings = {
            spelling
            for secret in secrets
            if len(secret) >= _SHORTEST_SECRET
            for spelling in _spellings(secret)
        }
        self._spellings = sorted(spellings.union(self._spellings), key=len, reverse=True)

    def redact(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, "[hidden]")
        return text

    def hidden_in_logs(self) -> AbstractContextManager[None]:
        """Redacts httpcore's debug lines, which quote a proxy's password and a reply's headers."""
        return using(_in_use, self)


def redact(text: str, *, headers: Mapping[str, str], url: str = "") -> str:
    """Returns `text` without the keys that a request's headers and URL hold, in any spelling."""
    secrets = Secrets()
    secrets.add([*in_headers(headers), *in_url(urlsplit(url))])
    return secrets.redact(text)


def in_url(url: SplitResult) -> Iterator[str]:
    yield unquote(url.password or url.username or "")
    yield basic_credentials(url)
    yield from (part for part in url.path.split("/") if len(part) >= _SHORTEST_UNNAMED_SECRET)
    # Both spellings count, since decoding turns the "+" of a key in base64 into a space.
    pairs = [*parse_qsl(url.query), *(pair.partition("=")[::2] for pair in url.query.split("&"))]
    yield from (value or name for name, value in pairs if name not in _PUBLIC_NAMES)


def in_headers(headers: Mapping[str, str]) -> Iterator[str]:
    for name, value in headers.items():
        if CREDENTIAL_NAME.search(name):
            yield value.rpartition(" ")[2]
        if name not in _PUBLIC_NAMES:
            words = re.split(r'[\s;,="]', value)
            yield from (word for word in words if len(word) >= _SHORTEST_UNNAMED_SECRET)


def in_fields(value: object, name: str = "") -> Iterator[str]:
    """Finds secrets in a request's JSON, such as the token of a tool that the provider runs."""
    if isinstance(value, Mapping):
        if name.endswith("headers"):
            yield from in_headers({str(key): str(each) for key, each in value.items()})
        for key, each in value.items():
            yield from in_fields(each, str(key))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from in_fields(each, name)
    elif isinstance(value, str) and value.startswith(("http://", "https://")):
        with suppress(ValueError):
            yield from in_url(urlsplit(value))
    elif isinstance(value, str) and CREDENTIAL_NAME.search(name):
        yield value.rpartition(" ")[2]


def basic_credentials(url: SplitResult) -> str:
    """Returns a URL's user and password as a header carries them, or "" if it has neither."""
    if not (url.username or url.password):
        return ""
    pair = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return base64.b64encode(pair.encode()).decode()


def _spellings(secret: str) -> tuple[str, ...]:
    escaped = json.dumps(secret)[1:-1], repr(secret.encode())[2:-1]
    return secret, quote(secret), quote(secret, safe=""), quote_plus(secret), *escaped


_in_use: ContextVar[Secrets | None] = ContextVar("stepwell.secrets", default=None)


def _redact_record(record: logging.LogRecord) -> bool:
    if secrets := _in_use.get():
        record.msg, record.args = secrets.redact(record.getMessage()), ()
    return True


for _logger in ("httpcore.http11", "httpcore.socks"):
    logging.getLogger(_logger).addFilter(_redact_record)
