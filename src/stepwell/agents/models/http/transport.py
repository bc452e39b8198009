"""One HTTP request to a provider, in any format. Only this module and `network` import httpx."""

import asyncio
import codecs
from collections.abc import AsyncIterator
from contextlib import aclosing, nullcontext, suppress
from typing import Protocol

import httpx

from stepwell.agents.models import wire
from stepwell.agents.models.http import failures
from stepwell.agents.models.http.endpoint import ProviderEndpoint
from stepwell.agents.models.http.network.clients import clients_for
from stepwell.agents.models.http.network.deadline import Deadline
from stepwell.agents.models.http.network.delivery import FAILURES, Delivery, connection_failed
from stepwell.agents.models.http.network.event_parser import EventParser
from stepwell.agents.models.http.network.intake import Intake, decompressed
from stepwell.agents.models.http.network.pace import Pace
from stepwell.agents.models.model import ModelError
from stepwell.agents.models.reply import Reply
from stepwell.agents.models.tracing import note_first_chunk
from stepwell.runtime.connections.encoding_pace import time_to_encode

_DRAIN_SECONDS = 0.25
_ERROR_BODY_SECONDS = 5
_LONGEST_ERROR_BODY = 256_000
_LONGEST_MESSAGE = 1_000
_KEEP_ALIVE_EVENTS = ("ping", "keepalive")
_EVENT_OPENINGS = (b"data:", b"event:", b"id:", b"retry:", b":")
_HEADERS = {
    "content-type": "application/json",
    "accept": "application/json, text/event-stream",
    "accept-encoding": "identity",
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
    timeout: float | None,
    *,
    resend: bool,
) -> Reply:
    """Post `body` and read the whole answer, or raise ModelError."""
    async with time_to_encode(body) or nullcontext():
        content = wire.serialise(body)
    delivery, deadline, redact = Delivery(resend), Deadline(timeout), endpoint.redact
    try:
        with endpoint.secrets.hidden_in_logs():
            async with (
                deadline.timeout,
                clients_for(endpoint.route).borrow(endpoint.address) as client,
                aclosing(await delivery.send(client, _request(endpoint, content))) as response,
            ):
                await _read(response, reader, deadline)
        return reader.reply()
    except ModelError as error:
        # Its traceback leads back to this frame, and the cycle would keep the whole reply.
        failure = error.with_traceback(None)
    except FAILURES as error:
        failure = deadline.error() if deadline.timeout.expired() else connection_failed(error)
    # Raised outside `except` so that it has no `__context__`: the original error may quote a key.
    safe = ModelError(
        _printable(f"{endpoint.address}: {redact(str(failure))}"),
        retryable=failure.retryable,
        retry_after=failure.retry_after,
        status=failure.status,
        code=failure.code and redact(failure.code),
        sent=delivery.sent,
    )
    safe._usage = failure._usage
    raise safe


class _DiscreetURL(httpx.URL):
    """A URL that prints redacted, since httpx logs each URL and a path or query can hold a key."""

    def __init__(self, endpoint: ProviderEndpoint) -> None:
        super().__init__(endpoint.url)
        self._redact = endpoint.redact

    def __str__(self) -> str:
        return self._redact(super().__str__())


def _request(endpoint: ProviderEndpoint, content: bytes) -> httpx.Request:
    url = _DiscreetURL(endpoint)
    # The client is shared, so a request that it built would carry cookies from other models' calls.
    request = httpx.Request("POST", url, headers=_HEADERS | endpoint.headers, content=content)
    request.url = url
    return request


async def _read(response: httpx.Response, reader: ReplyReader, deadline: Deadline) -> None:
    if not response.is_success:
        body = await _error_body(response)
        raise failures.from_response(response.status_code, response.headers, body)
    intake = Intake(reader)
    # Servers may ignore `stream` or mislabel the content type, so the body's first bytes decide.
    chunks, opening = intake.chunks(response), b""
    async for chunk in chunks:
        opening = (opening + chunk).removeprefix(codecs.BOM_UTF8).lstrip()
        if len(opening) >= len(b"event:"):
            break
    labelled = "event-stream" in response.headers.get("content-type", "").lower()
    if opening.startswith(_EVENT_OPENINGS) or (labelled and not opening.startswith((b"{", b"["))):
        with _pace_of(response) as pace:
            await _read_events(opening, chunks, reader, intake, deadline, pace)
        await _drain(chunks)
        return
    text = b"".join([opening, *[chunk async for chunk in chunks]]).decode(errors="replace")
    documents = wire.as_dicts(wire.parse(text))
    if not documents:
        words = text[:_LONGEST_ERROR_BODY].split()
        raise failures.unreadable(f"the reply is not a JSON object: {' '.join(words)}")
    reader.read_document(documents[0])


async def _error_body(response: httpx.Response) -> str:
    if response.next_request:
        # The rest of the URL may hold a key.
        url = response.next_request.url
        return f"a redirect to {url.scheme}://{url.netloc.decode()} is not followed: check base_url"
    body = bytearray()
    # The status says enough even if the body is cut.
    with suppress(*FAILURES):
        async with asyncio.timeout(_ERROR_BODY_SECONDS):
            async for chunk in decompressed(response):
                body += chunk
                if len(body) > _LONGEST_ERROR_BODY:
                    break
    return body.decode("utf-8-sig", "replace")


def _pace_of(response: httpx.Response) -> Pace:
    # A response has no connection of ours if a test's library has patched httpx.
    connection = response.extensions.get("network_stream")
    return (connection and connection.get_extra_info("pace")) or Pace(lambda: None)


async def _read_events(
    opening: bytes,
    rest: AsyncIterator[bytes],
    reader: ReplyReader,
    intake: Intake,
    deadline: Deadline,
    pace: Pace,
) -> None:
    parser, begun = EventParser(), False

    def ends_reply(chunk: bytes) -> bool:
        nonlocal begun
        for name, data in parser.feed(chunk):
            if name not in _KEEP_ALIVE_EVENTS:
                intake.note_event()
                deadline.note_progress()
                pace.note_event()
            if not begun:
                begun = True
                note_first_chunk()
            if reader.read_event(name, data):
                return True
        return False

    if ends_reply(opening):
        return
    async for chunk in rest:
        if ends_reply(chunk):
            return
    ends_reply(b"\n\n")  # Some servers leave out the blank line that ends their last event.


async def _drain(rest: AsyncIterator[bytes]) -> None:
    """Reading to the end lets the connection be used again, but is not worth a long wait."""
    with suppress(ModelError, *FAILURES):
        async with asyncio.timeout(_DRAIN_SECONDS):
            async for _ in rest:
                pass


def _printable(message: str) -> str:
    short = message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}..."
    return short.replace("\0", "").encode(errors="replace").decode()
