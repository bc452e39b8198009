"""The parent process. It runs none of the user's code, so no job can block or kill it."""

import asyncio
import logging
from functools import partial

from stepwell.cli.processes.assignment import Assignment
from stepwell.cli.processes.child import Child
from stepwell.cli.processes.child_group import ChildGroup
from stepwell.cli.processes.foreground import STOP_SIGNALS
from stepwell.runtime.concurrency.service import Waker
from stepwell.runtime.embedded import EmbeddedServer
from stepwell.runtime.node.health import Health

logger = logging.getLogger("stepwell")


class Supervisor:
    def __init__(self, assignment: Assignment, size: int) -> None:
        self._new_group = partial(ChildGroup, assignment, size, self._share_embedded_server)
        self._group = self._new_group()
        self._signals = 0
        self._news = Waker()
        self._server: EmbeddedServer | None = None

    def health(self) -> list[Health]:
        return self._group.health()

    async def run(self, reload: bool) -> int:
        """Returns the exit status."""
        for number in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal)
        return await (self._run_reloading() if reload else self._group.run())

    async def _run_reloading(self) -> int:
        from stepwell.cli.processes.edits import edits  # Only this option needs watchfiles.

        async def watch() -> None:
            try:
                async for names in edits():
                    if not self._signals:
                        logger.info("%s changed: reloading", ", ".join(names))
                        self._stop(2)
            except OSError as error:
                logger.error("cannot watch this folder, so nothing will reload: %s", error)

        watching = asyncio.create_task(watch())
        try:
            while True:
                if await self._group.run():
                    logger.warning("waiting for a Python file to change")
                await self._news.wait()
                if self._signals:
                    return 0
                self._group = self._new_group()
        finally:
            watching.cancel()

    def _on_signal(self) -> None:
        self._signals += 1
        self._stop(self._signals)

    def _stop(self, times: int) -> None:
        self._group.stop(times)
        self._news.wake()

    def _share_embedded_server(self, child: Child) -> None:
        """Holds the embedded server open, so that it keeps running while children are replaced."""
        if child.embedded is not None and self._server is None:
            self._server = EmbeddedServer(child.embedded)
            self._server.start()
