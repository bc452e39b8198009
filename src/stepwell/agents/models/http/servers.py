"""Finds a model's server and key, from its arguments and the environment."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from stepwell.agents.models.http.endpoint import (
    ProviderEndpoint,
    parse_base_url,
    url_from_environment,
)
from stepwell.agents.models.http.vendors import Vendor, vendor_of

_ACCOUNT_HEADERS = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


class ProviderServer(NamedTuple):
    endpoint: ProviderEndpoint
    vendor: Vendor | None

    @property
    def vendor_name(self) -> str | None:
        return self.vendor.name if self.vendor else None

    @property
    def is_openai(self) -> bool:
        return self.vendor_name in ("openai", "azure.ai.openai")

    @property
    def missing_key(self) -> str | None:
        """The variable to set, if this server is known to need a key and there is none."""
        if self.vendor and not self.endpoint.has_credentials:
            return self.vendor.key_variables[0]
        return None


class Convention(NamedTuple):
    """A format's default URL, environment variables and request headers."""

    default_url: str
    url_variable: str
    key_variables: tuple[str, ...]
    key_header: str
    headers: Mapping[str, str]

    def url(self, given: str | None) -> str:
        if given is not None:
            return given
        return url_from_environment(self.url_variable) or self.default_url


OPENAI = Convention(
    "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",), "authorization", {}
)
ANTHROPIC = Convention(
    "https://api.anthropic.com",
    "ANTHROPIC_BASE_URL",
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "x-api-key",
    {"anthropic-version": "2023-06-01"},
)


def find_server(
    convention: Convention,
    base_url: str | None,
    path: str,
    api_key: str | None,
    headers: Mapping[str, str],
) -> ProviderServer:
    """Fills in missing arguments from the environment.

    A key from the environment is sent only to the host that it belongs to.
    """
    configured_url = _variable(convention.url_variable)
    url = convention.url(base_url)
    base = parse_base_url(url)
    vendor = vendor_of(base.hostname or "")
    variables: tuple[str, ...] = ()
    if vendor:
        variables = vendor.key_variables
    elif url.rstrip("/") == configured_url.rstrip("/"):
        variables = convention.key_variables
    source = next(filter(_variable, variables), "") if api_key is None else ""
    key = (api_key or _variable(source)).strip()

    sent = dict(convention.headers)
    is_bearer = source.endswith("_TOKEN") or (vendor and vendor.name == "openrouter")
    if key and (is_bearer or convention.key_header == "authorization"):
        sent["authorization"] = f"Bearer {key}"
    elif key:
        sent[convention.key_header] = key
    if vendor and vendor.name == "openai":
        sent |= {h: value for h, name in _ACCOUNT_HEADERS.items() if (value := _variable(name))}
    if base.path.rstrip("/").endswith("/v1"):
        path = path.removeprefix("/v1")
    return ProviderServer(ProviderEndpoint(url, path, {**sent, **headers}), vendor)


def is_openais_host(url: str) -> bool:
    vendor = vendor_of(parse_base_url(url).hostname or "")
    return vendor is not None and vendor.name == "openai"


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
