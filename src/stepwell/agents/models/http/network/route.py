"""Reads from the environment how a host is reached: through which proxy, and whom to trust."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies

from stepwell.agents.models.model import ModelError

# No proxy can reach this machine's own servers.
_THIS_MACHINE = "localhost,127.0.0.0/8,0.0.0.0,::1,::"
_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")


@dataclass(frozen=True, slots=True)
class Route:
    proxy: str | None = field(repr=False)
    """The proxy's URL, which may hold a password."""
    certificates: str | None
    """The variable that names the certificates to trust, if one is set."""
    certificates_path: str | None


def find_route(scheme: str, host: str, port: int) -> Route:
    variable = next(filter(os.environ.get, ("SSL_CERT_FILE", "SSL_CERT_DIR")), None)
    return Route(_proxy_for(scheme, host, port), variable, variable and os.environ[variable])


def _proxy_for(scheme: str, host: str, port: int) -> str | None:
    # httpx would read these too, but it fails every call for one entry that it cannot parse, even
    # in a variable that does not apply, and it ignores the ranges in NO_PROXY.
    proxies = getproxies()
    kind = next(filter(proxies.get, (scheme, "all")), None)
    exempt = f"{_THIS_MACHINE},{proxies.get('no', '')}".lower().replace(",", " ").split()
    if kind is None or any(_covers(entry, host.removesuffix("."), port) for entry in exempt):
        return None
    url = proxies[kind].strip()
    # Desktops write "socks://" for version 5.
    url = url.replace("socks://", "socks5://", 1) if "://" in url else f"http://{url}"
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in _PROXY_SCHEMES and parts.hostname and parts.port != 0:
            return url
    raise ModelError(
        f"{kind.upper()}_PROXY must be a URL like http://host:3128 or socks5://host:1080, "
        "with any special characters in its password percent-encoded",
        code="connection_failed",
    )


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY names the host: as a range, as a domain, or with its port."""
    entry = entry.rpartition("://")[2].rstrip("/")
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    name = entry.removesuffix(f":{port}").strip("*.[]")
    return entry == "*" or f".{host}".endswith(f".{name}")
