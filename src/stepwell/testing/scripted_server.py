"""A script served over HTTP, on loopback, in each of the built-in models' formats."""

import asyncio
import inspect
import json
import socket
import socketserver
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from itertools import chain
from typing import Any, Self

from stepwell.agents.models import Message, ModelError, Request
from stepwell.agents.models.wire import Json, as_dict, parse
from stepwell.errors import ConfigError, InvalidInput
from stepwell.telemetry.loggers import get_logger
from stepwell.testing import formats
from stepwell.testing.formats.handler import FormatHandler, ServerSentEvent, status_of
from stepwell.testing.scripted_model import Part, Script, as_reply, pieces, taking_request, text_of

logger = get_logger(__name__)


class ScriptedServer:
    """Serves a script like ScriptedModel's, plain and streamed, while its `with` block lasts.

    `base_url` suits OpenAIChat, OpenAIResponses and Anthropic alike. A request that asks for
    reasoning gets some, and its signature is checked when it comes back.

    Each connection has a thread, so a sync script may block. Async scripts share one event
    loop, which is the server's own. A ModelError from the script becomes an HTTP error, or an
    error event once a stream has begun. A ConnectionError from it drops the connection.
    """

    base_url: str

    def __init__(self, script: Script, *, port: int = 0) -> None:
        self.requests: list[Json] = []
        """The body of every request received, including those that were refused."""
        self.refusals: list[str] = []
        """What was wrong with each request that a real provider would have refused."""
        self._script = taking_request(script)
        self._port = port

    def __enter__(self) -> Self:
        self._listener = _Listener(self._port, self._answer)
        self.base_url = f"http://127.0.0.1:{self._listener.server_address[1]}/v1"
        started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve(started)), name="scripted-server", daemon=True
        )
        self._thread.start()
        self._loop, self._stopping = started.result()
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    async def _serve(
        self, started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]]
    ) -> None:
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()
        started.set_result((loop, stopping))
        with self._listener:
            loop.add_reader(self._listener, self._listener.handle_request)
            await stopping.wait()
            loop.remove_reader(self._listener)

    def _answer(self, handler: FormatHandler) -> tuple[list[Message], Iterator[Part]]:
        self.requests.append(handler.body)
        try:
            messages, request = handler.read()
        except (InvalidInput, ConfigError) as error:
            self.refusals.append(str(error))
            raise ModelError(str(error), status=400, code="invalid_request_error") from None
        return messages, self._parts(messages, request)

    def _parts(self, messages: list[Message], request: Request) -> Iterator[Part]:
        try:
            for part in self._each(self._script(messages, request)):
                text_of(part)
                yield part
        except (ModelError, CancelledError, ConnectionError):
            raise
        except Exception as error:
            logger.exception("the script failed")
            raise ModelError(f"the script raised {error!r}", status=500) from None

    def _each(self, answer: Any) -> Iterator[Part]:
        if isinstance(answer, AsyncIterator):
            with suppress(StopAsyncIteration):
                while True:
                    yield self._awaited(anext(answer))
        elif isinstance(answer, Iterator):
            yield from answer
        else:
            yield self._awaited(answer) if inspect.isawaitable(answer) else answer

    def _awaited(self, part: Awaitable[Part]) -> Part:
        async def wait() -> Part:
            return await part

        return asyncio.run_coroutine_threadsafe(wait(), self._loop).result()


class _Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 2048
    timeout = 0

    def __init__(
        self, port: int, answer: Callable[[FormatHandler], tuple[list[Message], Iterator[Part]]]
    ) -> None:
        self.answer = answer
        self._connections: set[socket.socket] = set()
        super().__init__(("127.0.0.1", port), _Handler)

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def server_close(self) -> None:
        super().server_close()
        # This ends the threads that wait on idle connections.
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Listener

    def handle(self) -> None:
        # Tests kill clients on purpose, and stop the server while scripts are still waiting.
        with suppress(OSError, CancelledError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        logger.debug(format, *args)

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        content = self.rfile.read(length)
        if len(content) < length:
            raise ConnectionResetError
        body = as_dict(parse(content.decode(errors="replace")))
        path = self.path.partition("?")[0]
        format = next((f for end, f in formats.BY_PATH.items() if path.endswith(end)), None)
        if format is None:
            served = ", ".join(f"/v1{end}" for end in formats.BY_PATH)
            self._send_json(404, {"error": {"message": f"only {served} are served here"}}, {})
            return
        handler = format(body)
        try:
            messages, parts = self.server.answer(handler)
            if body.get("stream"):
                self._send_events(_events(handler, messages, next(parts, ""), parts))
            else:
                self._send_json(200, handler.document(as_reply(list(parts), messages)), {})
        except ModelError as error:
            headers = {"x-should-retry": "true"} if error.retryable else {}
            if error.retry_after is not None:
                headers["retry-after"] = f"{error.retry_after:g}"
            self._send_json(status_of(error), handler.failure(error), headers)

    def _send_json(self, status: int, document: Json, headers: dict[str, str]) -> None:
        content = json.dumps(document).encode()
        framing = {"content-type": "application/json", "content-length": str(len(content))}
        self._send_head(status, headers | framing)
        self.wfile.write(content)

    def _send_events(self, events: Iterable[ServerSentEvent]) -> None:
        self._send_head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in map(ServerSentEvent.encode, events):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")

    def _send_head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


def _events(
    handler: FormatHandler, messages: list[Message], first: Part, rest: Iterator[Part]
) -> Iterator[ServerSentEvent]:
    yield from handler.opening(as_reply([first], messages))
    parts: list[Part] = []
    try:
        for part in chain([first], rest):
            parts.append(part)
            for piece in pieces(text_of(part)):
                yield from handler.text(piece)
    except ModelError as error:
        yield handler.failure_event(error)
    else:
        yield from handler.closing(as_reply(parts, messages))
