"""Where a model's requests go, and the secrets that must never be shown with them."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from urllib.parse import SplitResult, parse_qsl, urlsplit

from stepwell.agents.models.http import redaction
from stepwell.agents.models.http.network.route import Route, find_route
from stepwell.agents.models.http.redaction import CREDENTIAL_NAME
from stepwell.errors import ConfigError

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[ -~]*")
# A scheme alone is what f"Bearer {key}" leaves of an empty key.
_BLANK_VALUES = ("", "Bearer", "Basic")


class ProviderEndpoint:
    def __init__(self, base_url: str, path: str, headers: Mapping[str, str]) -> None:
        base = parse_base_url(base_url)
        self.host = base.hostname or ""
        self.port = base.port or (443 if base.scheme == "https" else 80)
        self.address = base.netloc.rpartition("@")[2]
        self.url = base._replace(
            netloc=self.address, path=base.path.rstrip("/") + path, fragment=""
        ).geturl()
        self.headers = _checked(headers)
        self.secrets = redaction.Secrets()
        self.secrets.add([*redaction.in_url(base), *redaction.in_headers(self.headers)])
        if credentials := redaction.basic_credentials(base):
            self.headers["authorization"] = f"Basic {credentials}"

    @property
    def has_credentials(self) -> bool:
        names = [*self.headers, *dict(parse_qsl(urlsplit(self.url).query))]
        return any(map(CREDENTIAL_NAME.search, names))

    def redact(self, text: str) -> str:
        return self.secrets.redact(text)

    @cached_property
    def route(self) -> Route:
        """Read at the first call, since a program may load its environment after its imports."""
        route = find_route(urlsplit(self.url).scheme, self.host, self.port)
        if route.proxy:
            self.secrets.add(redaction.in_url(urlsplit(route.proxy)))
        return route


def url_from_environment(variable: str) -> str | None:
    """Returns the URL in a variable, or None if the variable is not set.

    A blank one is often a gateway's URL that went missing, so it must not mean the default host.
    """
    url = os.environ.get(variable)
    if url is not None and not url.strip():
        raise ConfigError(f"{variable} is empty: give it a URL, or unset it to use the default")
    return url and url.strip()


def parse_base_url(base_url: str) -> SplitResult:
    if (base := _split(base_url)) is None:
        # The URL itself is not quoted, since it may hold a key.
        raise ConfigError(
            "a model's base URL must be a URL like https://host/v1 or http://host:8080"
        )
    for name, value in parse_qsl(base.query, keep_blank_values=True):
        if f"{name}=" in base.query and CREDENTIAL_NAME.search(name) and not value.strip():
            raise ConfigError(f'the "{name}" in a model\'s base URL is empty')
    return base


def _split(base_url: str) -> SplitResult | None:
    try:
        base = urlsplit(base_url.strip())
        has_host = all((base.hostname or "").removesuffix(".").split("."))
        return base if base.scheme in ("http", "https") and has_host and base.port != 0 else None
    except (ValueError, AttributeError):
        return None


def _checked(headers: Mapping[str, str]) -> dict[str, str]:
    # httpx would refuse a bad header too, but its error would quote the value, which may be a key.
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ConfigError("a header's name may hold only ASCII letters, digits and hyphens")
        if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value.strip())):
            raise ConfigError(f'the key or value for header "{name}" must be one line of ASCII')
        if value.strip() in _BLANK_VALUES:
            raise ConfigError(f'the key or value for header "{name}" is empty')
    return {name.lower(): value.strip() for name, value in headers.items()}
