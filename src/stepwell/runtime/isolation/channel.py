"""A runner's end of the socket to its node."""

import asyncio
import itertools
import pickle
import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from stepwell.queue.db.statement import Statement
from stepwell.runtime.concurrency import forks
from stepwell.runtime.isolation import messages
from stepwell.runtime.isolation.messages import LENGTH, Enqueued, Execute, Reply

T = TypeVar("T")


class Channel:
    """Sending blocks and needs no event loop, so a message leaves even if a worker then hangs."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._socket.set_inheritable(False)
        forks.withhold(self._socket)
        self._sending = threading.RLock()
        self._numbers = itertools.count()
        self._replies: dict[int, asyncio.Future[Reply]] = {}
        self.orders: asyncio.Queue[object] = asyncio.Queue()
        """The node's messages other than replies, and at last None."""

    def send(self, message: object) -> None:
        encoded = messages.encode(message)
        with self._sending, suppress(OSError):  # If the node is gone, the keeper ends this process.
            self._socket.sendall(encoded)

    def receive(self) -> Any:
        """Wait for a message. Returns None once the node has closed its end."""
        try:
            (size,) = LENGTH.unpack(self._read(LENGTH.size))
            return pickle.loads(self._read(size))
        except OSError:
            return None

    def listen(self) -> None:
        loop = asyncio.get_running_loop()

        def pass_on() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                while (message := self.receive()) is not None:
                    loop.call_soon_threadsafe(self._deliver, message)
                loop.call_soon_threadsafe(self._deliver, None)

        threading.Thread(target=pass_on, name="stepwell channel", daemon=True).start()

    async def ask(self, request: Callable[[int], object]) -> Any:
        """Send a request, which is built from its number, and return the reply's value."""
        number = next(self._numbers)
        self._replies[number] = asyncio.Future()
        try:
            self.send(request(number))
            reply = await self._replies[number]
        finally:
            del self._replies[number]
        if reply.error is not None:
            raise reply.error.error()
        return reply.value

    async def run(self, statement: Statement[T], deadline: float | None = None) -> T:
        """Run a statement on a connection of the node's."""
        for_rows = replace(statement, read=list)  # type: ignore[arg-type]
        return statement.read(await self.ask(lambda number: Execute(number, for_rows, deadline)))

    def hint(self, queues: Iterable[str] = ()) -> None:
        self.send(Enqueued())

    def _deliver(self, message: object) -> None:
        if not isinstance(message, Reply):
            self.orders.put_nowait(message)
        elif (waiting := self._replies.get(message.number)) and not waiting.done():
            waiting.set_result(message)

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            if not (count := self._socket.recv_into(rest)):
                raise ConnectionError
            rest = rest[count:]
        return data
