"""Describing a resource's error. It often quotes the address and credentials that were tried."""

import os
import re
import traceback

from stepwell.errors import ResourceError
from stepwell.runtime.concurrency.tasks import leaves
from stepwell.runtime.wording import without_passwords

_SECRET_WORD = r"(?:key|token|secret|passw(?:or)?d|pwd|credentials?|signature|authorization)"
_SECRET_VARIABLE = re.compile(rf"(?:^|_)(?:\w*{_SECRET_WORD}S?|PASS|DSN)(?:_|$)", re.IGNORECASE)
_SHORTEST_SECRET = 6  # Masking a value such as "1" would garble the message.
_SECRETS = (
    re.compile(r"(://[^\s?'\"]*\?)[^\s'\"]+"),  # A URL's query.
    re.compile(r"(://)[^\s:/@]+(?=@)"),  # A URL's user with no password is usually a token.
    re.compile(r"(\b(?:Bearer|Basic) )[\w.~+/=-]{6,}"),
    re.compile(
        rf"({_SECRET_WORD}(?:=|['\"]: ?))(?:b?'[^']*'|b?\"[^\"]*\"|[^\s&,)]+)", re.IGNORECASE
    ),
)


def failure(name: str, what: str, error: BaseException) -> ResourceError:
    """Return an error with a masked traceback as its note. A cause would be printed unmasked."""
    cause = leaves(error)[0]
    summary = traceback.format_exception_only(cause)[0].strip()
    if isinstance(cause, SyntaxError | ResourceError):
        summary = str(cause)
    described = ResourceError(f'the resource "{name}" {what}: {_masked(summary)}')
    described.add_note(_masked("".join(traceback.format_exception(error))).rstrip())
    return described


def in_full(error: ResourceError) -> str:
    return "\n".join([str(error), *getattr(error, "__notes__", ())])


def _masked(text: str) -> str:
    values = [value for name, value in os.environ.items() if _is_secret(name, value)]
    for value in sorted(values, key=len, reverse=True):
        text = text.replace(value, "***")
    text = without_passwords(text)
    for pattern in _SECRETS:
        text = pattern.sub(r"\1***", text)
    return text


def _is_secret(variable: str, value: str) -> bool:
    if variable in ("PWD", "OLDPWD") or len(value) < _SHORTEST_SECRET:
        return False
    return _SECRET_VARIABLE.search(variable) is not None
