"""A runner and its keeper, as the node sees them."""

import asyncio
import json
import logging
import os
import pickle
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from stepwell.errors import ProcessDied
from stepwell.runtime.concurrency import forks
from stepwell.runtime.isolation import logs, messages
from stepwell.runtime.isolation.messages import LENGTH, Log, Ready, Setup
from stepwell.runtime.wording import ending

logger = logging.getLogger("stepwell")

_KEEPER = str(Path(__file__).with_name("keeper.py"))
_SECONDS_TO_DIE = 5
_SECONDS_FOR_LAST_WORDS = 1


class _Line:
    """A socket to the child processes."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader = reader
        self.writer = writer

    def write(self, data: bytes) -> None:
        if not self.writer.is_closing():
            self.writer.write(data)

    def hang_up(self) -> None:
        if not self.writer.is_closing():
            with suppress(OSError):
                self.writer.write_eof()


class Process:
    @classmethod
    async def start(cls, setup: Setup) -> Self:
        """Start the processes. The runner's first message is `Ready`."""
        lines, descriptors = [], []
        with ExitStack() as always, ExitStack() as on_failure:
            for _ in range(2):
                ours, theirs = socket.socketpair()
                always.enter_context(theirs)
                forks.withhold(ours)
                lines.append(_Line(*await asyncio.open_connection(sock=ours)))
                on_failure.callback(lines[-1].writer.transport.abort)
                descriptors.append(theirs.fileno())
            lifeline, channel = lines
            lifeline.write(json.dumps([str(each) for each in sys.path]).encode() + b"\n")
            channel.write(messages.encode(setup))
            # Output is unbuffered, or a kill would lose it. A new session keeps Ctrl-C away.
            keeper = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-u", _KEEPER, *map(str, descriptors)),
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
            )
            on_failure.pop_all()
        return cls(keeper, lifeline, channel)

    def __init__(self, keeper: asyncio.subprocess.Process, lifeline: _Line, channel: _Line) -> None:
        self.pid: int | None = None
        """The runner's."""
        self.is_dismissed = False
        self._keeper = keeper
        self._lifeline = lifeline
        self._channel = channel
        self._inbox: asyncio.Queue[object] = asyncio.Queue()
        self._killing: asyncio.TimerHandle | None = None
        self._reading = asyncio.create_task(self._read_messages())
        self.life = asyncio.create_task(self._live())
        """Done once the runner and all its children are gone."""

    @property
    def is_usable(self) -> bool:
        return self._killing is None and not self._reading.done()

    def send(self, message: object) -> None:
        self._channel.write(messages.encode(message))

    async def receive(self) -> object:
        """Return the runner's next message, or raise `ProcessDied` if there will be no more."""
        if isinstance(message := await self._inbox.get(), ProcessDied):
            raise message
        return message

    def dismiss(self, seconds_to_close: float) -> None:
        """Let an idle runner close its resources, and exit as a program does."""
        self.is_dismissed = True
        self._channel.hang_up()
        self._unless_ended(self.kill, seconds_to_close)

    def kill(self) -> None:
        self._lifeline.hang_up()
        self._unless_ended(self._kill_both)

    def _unless_ended(self, then: Callable[[], None], extra: float = 0) -> None:
        if self._killing is not None:
            self._killing.cancel()
        if not self.life.done():
            self._killing = asyncio.get_running_loop().call_later(_SECONDS_TO_DIE + extra, then)

    def _kill_both(self) -> None:
        self._kill_runners_group()
        with suppress(ProcessLookupError):
            self._keeper.kill()

    def _kill_runners_group(self) -> None:
        if self.pid is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    async def _read_messages(self) -> None:
        reader = self._channel.reader
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                (size,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
                self._take(pickle.loads(await reader.readexactly(size)))

    def _take(self, message: object) -> None:
        if isinstance(message, Ready):
            self.pid = message.pid
        if not isinstance(message, Log):
            self._inbox.put_nowait(message)
            return
        try:
            logs.handle(message)
        except Exception:  # An application's filter or handler raised it.
            logger.exception("a log record of an isolated job could not be handled")

    async def _live(self) -> None:
        last_words = asyncio.create_task(self._read_lifeline())
        try:
            if status := await self._keeper.wait():  # The keeper itself was killed.
                self._kill_runners_group()
            await asyncio.wait([last_words, self._reading], timeout=_SECONDS_FOR_LAST_WORDS)
            stacks, _, last = (last_words.result() if last_words.done() else "").rpartition("\n")
            if status == 0 and last.lstrip("-").isdigit():
                status = int(last)
            self._inbox.put_nowait(_death(status, stacks))
        finally:
            for each in (last_words, self._reading, self._killing):
                if each is not None:
                    each.cancel()
            for line in (self._lifeline, self._channel):
                line.writer.transport.abort()

    async def _read_lifeline(self) -> str:
        with suppress(OSError):
            return (await self._lifeline.reader.read()).decode(errors="replace")
        return ""


def _death(status: int, stacks: str) -> ProcessDied:
    cause = ", which is also how the kernel ends one when memory runs out"
    error = ProcessDied(
        f"the job's process {ending(status)}{cause if status == -signal.SIGKILL else ''}"
    )
    if stacks.strip():
        error.add_note(stacks.strip())
    return error
