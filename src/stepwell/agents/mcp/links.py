"""A server's current connection on each event loop, which is replaced when it fails."""

import asyncio
from collections.abc import Callable

from mcp.types import Tool

from stepwell.agents.mcp.failure import Failure
from stepwell.agents.mcp.link import Connect, Link


class Links:
    def __init__(self, connect: Connect, redact: Callable[[str], str]) -> None:
        self._connect = connect
        self._redact = redact
        self._current: dict[asyncio.AbstractEventLoop, Link] = {}
        self._holders: set[asyncio.Task[Failure | None]] = set()

    @property
    def current(self) -> Link | None:
        return self._current.get(asyncio.get_running_loop())

    async def listed(self) -> tuple[Link, list[Tool]]:
        """Lists the tools, with one retry in case the connection died while it was idle."""
        try:
            return await self._list()
        except Failure as failure:
            if failure.busy:
                raise
        return await self._list()

    def retire(self, link: Link) -> None:
        if self.current is link:
            del self._current[asyncio.get_running_loop()]
        link.retire()

    async def close(self) -> None:
        loop = asyncio.get_running_loop()
        if link := self.current:
            self.retire(link)
        if holders := [each for each in self._holders.copy() if each.get_loop() is loop]:
            for holder in holders:
                if not holder.cancelling():  # A second cancel would leave the program running.
                    holder.cancel()
            await asyncio.wait(holders)

    async def _list(self) -> tuple[Link, list[Tool]]:
        link = self.current or self._open()
        try:
            return link, await link.tools()
        except Failure as failure:
            is_dead = failure.session_expired or link.holder.done()
            # A server that is silent may only be working on an open call.
            if is_dead or not (failure.busy or link.open_calls):
                self.retire(link)
                if not link.open_calls:  # A program may not be able to run beside its successor.
                    await asyncio.wait([link.holder])
            raise

    def _open(self) -> Link:
        link = self._current[asyncio.get_running_loop()] = Link(self._connect, self._redact)
        self._holders.add(link.holder)
        link.holder.add_done_callback(self._holders.discard)
        return link
