"""Connects and sends one request, and knows whether the provider may have received it."""

import asyncio
from typing import Any

import httpx
import tenacity

from stepwell.agents.models import sending
from stepwell.agents.models.model import ModelError

FAILURES = (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError)

CONNECT_SECONDS = 20
"""For all that comes before the request: the name, the connection, a proxy's handshake and TLS."""


class Delivery:
    """Sends a request, with a few quick retries if the connection fails.

    Longer waits are left to the caller, which can free its slot meanwhile.
    """

    def __init__(self, resend: bool) -> None:
        self.sent = False
        self._resend = resend

    async def send(self, client: httpx.AsyncClient, request: httpx.Request) -> httpx.Response:
        tries = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(self._is_worth_another),
            stop=tenacity.stop_after_attempt(3),
            wait=tenacity.wait_random_exponential(multiplier=0.1),
            reraise=True,
        )
        return await tries(self._send_once, client, request)

    async def _send_once(self, client: httpx.AsyncClient, request: httpx.Request) -> httpx.Response:
        connecting = asyncio.timeout(CONNECT_SECONDS)
        unused: list[Any] = []

        async def on_event(event: str, details: dict[str, Any]) -> None:
            if event.endswith("connect_tcp.complete"):
                unused.append(details["return_value"])
            elif _begins_the_request(event, details):
                unused.clear()
                connecting.reschedule(None)
                if check := sending.current_check.get():
                    await check()
                self.sent = True

        request.extensions["trace"] = on_event
        try:
            async with connecting:
                return await client.send(request, stream=True)
        except TimeoutError:
            raise httpx.ConnectTimeout(f"no connection in {CONNECT_SECONDS} s") from None
        except Exception as error:
            if unused and not isinstance(error, FAILURES):  # The SOCKS library has its own errors.
                raise httpx.ProxyError(f"{type(error).__name__} {error}") from None
            raise
        finally:
            for connection in unused:  # httpcore leaves it open if a SOCKS handshake fails.
                await connection.aclose()

    def _is_worth_another(self, error: BaseException) -> bool:
        dropped = isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError)
        return dropped and not _is_permanent(error) and (self._resend or not self.sent)


def connection_failed(error: Exception) -> ModelError:
    return ModelError(
        f"the connection failed: {type(error).__name__} {error}".strip(),
        retryable=not _is_permanent(error),
        code="connection_failed",
    )


def _is_permanent(error: BaseException) -> bool:
    is_misspelt = isinstance(error, httpx.InvalidURL | UnicodeError)
    return is_misspelt or "CERTIFICATE_VERIFY_FAILED" in str(error)


def _begins_the_request(event: str, details: dict[str, Any]) -> bool:
    # A proxy's CONNECT request fires this event too, hence the test for POST.
    return event.endswith("send_request_headers.started") and details["request"].method == b"POST"
