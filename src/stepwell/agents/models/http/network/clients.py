"""The HTTP clients, which all models with the same route share."""

import ssl
from functools import cache, partial

import httpx

from stepwell.agents.models.http.network.client_pool import KEEP_ALIVE_SECONDS, ClientPool
from stepwell.agents.models.http.network.route import Route
from stepwell.agents.models.model import ModelError


@cache
def clients_for(route: Route) -> ClientPool[httpx.AsyncClient]:
    return ClientPool(partial(_new_client, route.proxy, _ssl_context(route)))


def _new_client(proxy_url: str | None, context: ssl.SSLContext) -> httpx.AsyncClient:
    # httpcore is slow to import, so this waits for the first call, as httpx does.
    from stepwell.agents.models.http.network.connector import Connector

    proxy = None
    if proxy_url:
        is_secure = httpx.URL(proxy_url).scheme == "https"
        proxy = httpx.Proxy(proxy_url, ssl_context=context if is_secure else None)
    limits = httpx.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS)
    transport = httpx.AsyncHTTPTransport(verify=context, proxy=proxy, limits=limits)
    # httpcore has this option, but httpx does not pass it on.
    transport._pool._network_backend = Connector()
    # Redirects are not followed, since httpx would take the prompt and most keys to any host.
    return httpx.AsyncClient(transport=transport, timeout=None, follow_redirects=False)


def _ssl_context(route: Route) -> ssl.SSLContext:
    try:
        context = httpx.create_ssl_context()
    except OSError as error:
        raise ModelError(
            f"the certificates in {route.certificates or 'certifi'} cannot be read: {error}",
            code="connection_failed",
        ) from None
    if route.certificates is None:
        # httpx trusts only the public authorities, and a company adds its own to the system's.
        context.load_default_certs()
    return context
