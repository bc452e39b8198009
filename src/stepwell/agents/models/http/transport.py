"""One HTTP request to a provider, in any format. No other module imports httpx."""

import asyncio
import codecs
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import cache, partial
from typing import Any, Protocol

import httpx
import tenacity
from httpx_sse import EventSource, ServerSentEvent

from stepwell.agents.models import sending, wire
from stepwell.agents.models.http import failures
from stepwell.agents.models.http.client_pool import CALLS_PER_CLIENT, ClientPool
from stepwell.agents.models.http.endpoint import ProviderEndpoint
from stepwell.agents.models.model import ModelError
from stepwell.agents.models.reply import Reply
from stepwell.agents.models.tracing import note_first_chunk

_CONNECT_SECONDS = 10
_DRAIN_SECONDS = 0.25
_LONGEST_ERROR_BODY = 256_000
_LONGEST_MESSAGE = 1_000
_EVENT_OPENINGS = (b"data:", b"event:", b"id:", b"retry:", b":")
_HEADERS = {
    "content-type": "application/json",
    "accept": "application/json, text/event-stream",
    "user-agent": "stepwell",
}


class ReplyReader(Protocol):
    """Builds a Reply from one format's body or events. Each method may raise ModelError."""

    def read_document(self, document: wire.Json) -> None: ...

    def read_event(self, name: str, data: str) -> bool:
        """Take in one server-sent event, and say whether it ends the stream."""

    def reply(self) -> Reply: ...


async def post(
    endpoint: ProviderEndpoint,
    body: wire.Json,
    reader: ReplyReader,
    timeout: float,
    *,
    resend: bool,
) -> Reply:
    """Post `body` and read the whole answer within `timeout` seconds, or raise ModelError."""
    delivery = _Delivery(resend)
    try:
        async with (
            asyncio.timeout(timeout),
            _clients.borrow() as client,
            aclosing(await delivery.send(client, _request(endpoint, body))) as response,
        ):
            await _read(response, reader)
        return reader.reply()
    except ModelError as error:
        failure = error
    except TimeoutError:
        failure = ModelError(f"no whole reply in {timeout:g} s", retryable=True, code="timeout")
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
        failure = ModelError(
            f"the connection failed: {type(error).__name__} {error}".strip(),
            retryable=not _is_permanent(error),
            code="connection_failed",
        )
    # Raised outside `except` so that it has no `__context__`: the original error may quote a key.
    raise ModelError(
        _printable(f"{endpoint.address}: {endpoint.redact(str(failure))}"),
        retryable=failure.retryable,
        retry_after=failure.retry_after,
        status=failure.status,
        code=failure.code and endpoint.redact(failure.code),
        sent=delivery.sent,
    )


class _DiscreetURL(httpx.URL):
    """A URL that prints redacted, since httpx logs each URL and a path or query can hold a key."""

    def __init__(self, endpoint: ProviderEndpoint) -> None:
        super().__init__(endpoint.url)
        self._redact = endpoint.redact

    def __str__(self) -> str:
        return self._redact(super().__str__())


def _request(endpoint: ProviderEndpoint, body: wire.Json) -> httpx.Request:
    url = _DiscreetURL(endpoint)
    # The client is shared, so a request that it built would carry cookies from other models' calls.
    request = httpx.Request(
        "POST", url, headers=_HEADERS | endpoint.headers, content=wire.serialise(body)
    )
    request.url = url
    if check := sending.current_check.get():
        request.extensions["trace"] = partial(_check_on_sending, check)
    return request


async def _check_on_sending(check: sending.Check, event: str, details: dict[str, Any]) -> None:
    # A proxy's CONNECT request fires this event too, hence the test for POST.
    if event.endswith("send_request_headers.started") and details["request"].method == b"POST":
        await check()


def _is_permanent(error: BaseException) -> bool:
    return isinstance(error, httpx.InvalidURL) or "CERTIFICATE_VERIFY_FAILED" in str(error)


class _Delivery:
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
        sent_before, self.sent = self.sent, True
        try:
            return await client.send(request, stream=True)
        except (httpx.ConnectError, httpx.ConnectTimeout, ModelError):
            self.sent = sent_before
            raise

    def _is_worth_another(self, error: BaseException) -> bool:
        dropped = isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError)
        return dropped and not _is_permanent(error) and (self._resend or not self.sent)


async def _read(response: httpx.Response, reader: ReplyReader) -> None:
    if not response.is_success:
        body = await _error_body(response)
        raise failures.from_response(response.status_code, response.headers, body)
    # Servers may ignore `stream` or mislabel the content type, so the body's first bytes decide.
    chunks, opening = response.aiter_bytes(), b""
    async for chunk in chunks:
        opening = (opening + chunk).removeprefix(codecs.BOM_UTF8).lstrip()
        if len(opening) >= len(b"event:"):
            break
    labelled = "event-stream" in response.headers.get("content-type", "").lower()
    if opening.startswith(_EVENT_OPENINGS) or (labelled and not opening.startswith((b"{", b"["))):
        await _read_events(_events(opening, chunks), reader)
        return
    text = b"".join([opening, *[chunk async for chunk in chunks]]).decode(errors="replace")
    documents = wire.as_dicts(wire.parse(text))
    if not documents:
        raise failures.unreadable(f"the reply is not a JSON object: {' '.join(text.split())}")
    reader.read_document(documents[0])


async def _error_body(response: httpx.Response) -> str:
    body = b""
    # The status says enough even if the body is cut.
    with suppress(httpx.HTTPError):
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > _LONGEST_ERROR_BODY:
                break
    return body.decode("utf-8-sig", "replace")


async def _read_events(events: AsyncGenerator[ServerSentEvent, None], reader: ReplyReader) -> None:
    begun = False
    async with aclosing(events):
        async for event in events:
            if not event.data.strip():
                continue
            if not begun:
                begun = True
                note_first_chunk()
            if reader.read_event(event.event, event.data):
                break
        # Reading to the end lets the connection be used again, but is not worth a long wait.
        with suppress(TimeoutError, httpx.HTTPError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                async for _ in events:
                    pass


def _events(opening: bytes, rest: AsyncIterator[bytes]) -> AsyncGenerator[ServerSentEvent, None]:
    async def terminated() -> AsyncIterator[bytes]:
        yield opening
        async for chunk in rest:
            yield chunk
        yield b"\n\n"  # Some servers leave out the blank line that ends their last event.

    labelled = {"content-type": "text/event-stream; charset=utf-8"}
    return EventSource(httpx.Response(200, headers=labelled, content=terminated())).aiter_sse()


def _printable(message: str) -> str:
    short = message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}..."
    return short.replace("\0", "").encode(errors="replace").decode()


@cache
def _ssl_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _new_client() -> httpx.AsyncClient:
    return httpx.AsyncClient(
        verify=_ssl_context(),
        timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
        limits=httpx.Limits(max_connections=CALLS_PER_CLIENT),
        # A proxy named in the environment cannot reach this machine's own servers.
        mounts={f"all://{host}": None for host in ("localhost", "127.0.0.1", "[::1]")},
    )


_clients = ClientPool(_new_client)
