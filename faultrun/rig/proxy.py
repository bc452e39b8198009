"""A loopback proxy with the faults of a network."""

import asyncio
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

Connect = Callable[[], Awaitable[tuple[StreamReader, StreamWriter]]]

KEEPALIVE = 8.0
"""After this long, both ends of a connection whose packets vanish learn that it is dead."""


@dataclass(eq=False)
class Link:
    client: StreamWriter
    server: StreamWriter
    loses_replies: bool = False
    vanished: bool = False

    def close(self) -> None:
        self.client.close()
        self.server.close()


class Proxy:
    port: int

    def __init__(self, connect: Connect) -> None:
        self._connect = connect
        self._links: set[Link] = set()
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._cut_at: Callable[[int], int | None] | None = None

    async def start(self) -> None:
        self._listener = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024)
        self.port = self._listener.sockets[0].getsockname()[1]

    def close(self) -> None:
        self._listener.close()
        self._flowing.set()
        self.drop()

    async def in_use(self) -> None:
        """Returns once a fault would have a connection to strike."""
        while all(link.vanished for link in self._links):
            await asyncio.sleep(0.02)

    async def healed(self) -> None:
        """Returns once nothing is left of a black hole."""
        while any(link.vanished for link in self._links):
            await asyncio.sleep(0.02)

    def drop(self) -> None:
        for link in self._links:
            link.close()

    async def lose_replies(self, seconds: float) -> None:
        """Requests still arrive and commit, but their senders never learn of that."""
        for link in self._links:
            link.loses_replies = True
        await asyncio.sleep(seconds)
        self.drop()

    async def stall(self, seconds: float) -> None:
        """Nothing passes, and then everything does, also requests that were given up on."""
        self._flowing.clear()
        await asyncio.sleep(seconds)
        self._flowing.set()

    def black_hole(self) -> None:
        """The open connections never carry another byte, nor word that one end has closed."""
        for link in self._links:
            link.vanished = True
            asyncio.get_running_loop().call_later(KEEPALIVE, link.close)

    async def cut_replies(
        self, cut_at: Callable[[int], int | None], until: Awaitable[None]
    ) -> None:
        """`cut_at` is given each piece's length, and may name the byte to close the link at."""
        self._cut_at = cut_at
        await until
        self._cut_at = None

    async def _serve(self, requests: StreamReader, client: StreamWriter) -> None:
        try:
            replies, server = await self._connect()
        except OSError:
            client.close()
            return
        self._links.add(link := Link(client, server))
        with suppress(asyncio.CancelledError):  # asyncio would log it at the end of the run.
            await asyncio.gather(
                self._pump(link, requests, server), self._pump(link, replies, client)
            )
        self._links.discard(link)

    async def _pump(self, link: Link, source: StreamReader, sink: StreamWriter) -> None:
        is_reply = sink is link.client
        with suppress(OSError):
            while data := await source.read(2**18):
                await self._flowing.wait()
                if link.vanished or (is_reply and link.loses_replies) or sink.is_closing():
                    continue
                if is_reply and self._cut_at and (length := self._cut_at(len(data))) is not None:
                    sink.write(data[:length])
                    break
                sink.write(data)
        await self._flowing.wait()
        if not link.vanished:
            link.close()
