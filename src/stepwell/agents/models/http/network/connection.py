"""One connection under httpcore, on an asyncio transport, whose bytes can gather between reads.

httpcore's own connection wakes its reader, through every layer above it, for each packet.
"""

import asyncio
import ssl
from contextvars import Context
from typing import Any, cast

import httpcore
from psycopg.waiting import Wait

from stepwell.agents.models.http.network.pace import Pace
from stepwell.queue.db import waiting

# A fast stream is read as soon as this much has gathered, so the beat does not limit its rate.
_BUNCH_BYTES = 16 * 1024
_MOST_UNREAD_BYTES = 256 * 1024
# The end of a reply starts the next step, so it never waits for the beat.
_LAST_CHUNK = b"0\r\n\r\n"


class Connection(asyncio.Protocol, httpcore.AsyncNetworkStream):
    """Ignores httpcore's timeouts, which are never set: a `Deadline` limits the whole request.

    A transport keeps the context in which it began to read, and a connection outlives its first
    call. So whatever starts the reading runs in an empty context.
    """

    _transport: asyncio.Transport
    _tcp: asyncio.Transport
    """Only this is ever paused. A paused TLS transport of uvloop's loses its last bytes at EOF."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._pace = Pace(self._wake)
        self._unread = bytearray()
        self._reader: asyncio.Future[None] | None = None
        self._is_paused = self._has_ended = False
        self._error: Exception | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = self._tcp = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._unread += data
        if len(self._unread) >= _MOST_UNREAD_BYTES and not self._is_paused:
            self._is_paused = True
            self._tcp.pause_reading()
        is_due = len(self._unread) >= _BUNCH_BYTES or self._unread.endswith(_LAST_CHUNK)
        if is_due or not self._pace.waits_for_beat:
            self._wake()

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._has_ended:
            self._has_ended, self._error = True, exc
        self._wake()

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._unread:
            await asyncio.sleep(0)  # A fast stream must not keep the loop to itself.
        elif not self._has_ended:
            if self._is_paused:
                self._is_paused = False
                Context().run(self._tcp.resume_reading)
            self._reader = self._loop.create_future()
            await self._reader
        if self._error and not self._unread:
            raise httpcore.ReadError(str(self._error))
        data = bytes(self._unread[:max_bytes])
        del self._unread[:max_bytes]
        return data

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        """Does not wait for the bytes to leave, since the whole request is in memory anyway."""
        if self._has_ended or self._transport.is_closing():
            raise httpcore.WriteError("the connection is closed")
        self._transport.write(buffer)

    def abort(self) -> None:
        self._transport.abort()

    async def aclose(self) -> None:
        self.abort()
        await asyncio.sleep(0)  # The socket is closed in the loop's next turn.

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> "Connection":
        if self._unread or self._has_ended:
            await self.aclose()
            raise httpcore.ConnectError("the server spoke or hung up before the TLS handshake")
        secured = Connection()
        secured._tcp = self._tcp
        shaking = self._loop.start_tls(
            self._transport, secured, ssl_context, server_hostname=server_hostname
        )
        try:
            transport = await asyncio.create_task(shaking, context=Context())
        except OSError as error:
            await self.aclose()
            raise httpcore.ConnectError(str(error)) from None
        if transport is None:
            raise httpcore.ConnectError("the server hung up after the TLS handshake")
        secured._transport = transport
        return secured

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":
            return self._is_readable()
        return self._pace if info == "pace" else self._transport.get_extra_info(info)

    def _is_readable(self) -> bool:
        """httpcore asks this of an idle connection, to learn whether the server has closed it."""
        if self._unread or self._has_ended or self._transport.is_closing():
            return True
        # The loop may have been too busy to notice.
        return bool(waiting.poll(self._transport.get_extra_info("socket").fileno(), Wait.R, 0))

    def _wake(self) -> None:
        if (self._unread or self._has_ended) and self._reader and not self._reader.done():
            self._reader.set_result(None)
