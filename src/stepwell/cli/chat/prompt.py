"""Reading input without blocking the event loop, on which a node may be running."""

import asyncio
import os
import sys
import termios
import threading
from concurrent.futures import Future
from contextlib import suppress

from stepwell.cli.views import terminal

_SECONDS_TO_NOTICE = 1.5


class Prompt:
    """Reads lines from stdin.

    A read cannot be interrupted, so a read that was abandoned supplies the answer to the next
    question.
    """

    def __init__(self) -> None:
        self._line: Future[bytes] | None = None

    async def ask(self, question: str) -> str | None:
        """Returns the next line that is not blank, or None at the end of the input."""
        while sys.stdin is not None:
            if sys.stdin.isatty():
                terminal.err(question, end="")
            if not (read := await self._next_line()):
                break
            if text := read.decode(sys.stdin.encoding, "replace").strip():
                return text
        if os.isatty(0):
            terminal.err("")
        return None

    async def drop_late_answer(self) -> None:
        """Discards a late answer to a withdrawn question, so that it cannot answer the next."""
        if not os.isatty(0):
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_NOTICE):
                await self._next_line()
        self.drop_typed()

    def drop_typed(self) -> None:
        """Discards what has been typed at a terminal so far. Lines from a pipe are kept."""
        if os.isatty(0):
            termios.tcflush(0, termios.TCIFLUSH)
            if self._line is not None and self._line.done():
                self._line = None

    async def _next_line(self) -> bytes:
        if self._line is None:
            self._line = Future()
            self._line.set_running_or_notify_cancel()
            # The thread is a daemon and reads unbuffered, so a blocked read cannot hold up the
            # exit.
            threading.Thread(target=_read_into, args=[self._line], daemon=True).start()
        read = await asyncio.wrap_future(self._line)
        self._line = None
        return read


def _read_into(line: Future[bytes]) -> None:
    try:
        with open(0, "rb", buffering=0, closefd=False) as stdin:
            line.set_result(stdin.readline())
    except OSError as error:
        line.set_exception(error)
