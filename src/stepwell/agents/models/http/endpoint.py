"""Where a model's requests go, and the secrets that must never be shown with them."""

import base64
import json
import re
from collections.abc import Mapping
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

from stepwell.errors import ConfigError

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[ -~]*")
_CREDENTIAL_NAME = re.compile(r"auth|key|token|secret|password|cookie", re.IGNORECASE)
# Shorter keys are placeholders for local servers, and redacting them would garble error messages.
_SHORTEST_SECRET = 4
_SHORTEST_SECRET_IN_PATH = 20


class ProviderEndpoint:
    def __init__(self, base_url: str, path: str, headers: Mapping[str, str]) -> None:
        base = parse_base_url(base_url)
        self.host = base.hostname or ""
        self.port = base.port or (443 if base.scheme == "https" else 80)
        self.address = base.netloc.rpartition("@")[2]
        self.url = base._replace(
            netloc=self.address, path=base.path.rstrip("/") + path, fragment=""
        ).geturl()
        self.headers = _checked({**headers, **_basic_auth(base)})
        self._secrets = _secrets_in(base, _checked(headers) | self.headers)

    @property
    def has_credentials(self) -> bool:
        names = [*self.headers, *dict(parse_qsl(urlsplit(self.url).query))]
        return any(map(_CREDENTIAL_NAME.search, names))

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return text


def parse_base_url(base_url: str) -> SplitResult:
    try:
        base = urlsplit(base_url.strip())
        if base.scheme in ("http", "https") and base.hostname and base.port != 0:
            return base
    except (ValueError, AttributeError):
        pass
    # The URL itself is not quoted, since it may hold a key.
    raise ConfigError("a model's base URL must be a URL like https://host/v1 or http://host:8080")


def _basic_auth(base: SplitResult) -> dict[str, str]:
    if not (base.username or base.password):
        return {}
    pair = f"{unquote(base.username or '')}:{unquote(base.password or '')}"
    return {"authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


def _checked(headers: Mapping[str, str]) -> dict[str, str]:
    # httpx would refuse a bad header too, but its error would quote the value, which may be a key.
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ConfigError("a header's name may hold only ASCII letters, digits and hyphens")
        if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value.strip())):
            raise ConfigError(f'the key or value for header "{name}" must be one line of ASCII')
    return {name.lower(): value.strip() for name, value in headers.items()}


def _secrets_in(base: SplitResult, headers: Mapping[str, str]) -> list[str]:
    found = [
        unquote(base.password or base.username or ""),
        *(part for part in base.path.split("/") if len(part) >= _SHORTEST_SECRET_IN_PATH),
        *(value for name, value in parse_qsl(base.query) if name != "api-version"),
        *(
            value.rpartition(" ")[2]
            for name, value in headers.items()
            if _CREDENTIAL_NAME.search(name)
        ),
    ]
    spellings = {
        spelling
        for secret in found
        if len(secret) >= _SHORTEST_SECRET
        for spelling in (secret, quote(secret), quote(secret, safe=""), json.dumps(secret)[1:-1])
    }
    return sorted(spellings, key=len, reverse=True)
