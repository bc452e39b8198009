"""Runs a node in the foreground of a process, until a signal stops it."""

import asyncio
import logging
import signal
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress

from stepwell.runtime.app import App
from stepwell.runtime.node.health import Health
from stepwell.runtime.node.node import Node, set_quota
from stepwell.runtime.node.quota import Quota

logger = logging.getLogger("stepwell")

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class SignalledNode:
    """The first SIGTERM or SIGINT drains the node. The second releases its jobs at once."""

    def __init__(self, quota: Quota | None = None) -> None:
        self._quota = quota
        self._node: Node | None = None
        self._task: asyncio.Task[None] | None = None
        self._requests: Counter[str] = Counter()
        self._obeyed = 0

    def health(self) -> Health | None:
        """Returns the node's health, or None until the node has started."""
        return None if self._node is None else self._node.health()

    def request_stop(self, source: str) -> None:
        """Asks the node to stop. Any thread may call this.

        Requests are counted per source, since one signal may arrive by several routes.
        """
        self._requests[source] += 1
        if self._task is not None:
            with suppress(RuntimeError):  # The loop has closed.
                self._task.get_loop().call_soon_threadsafe(self._obey)

    async def run(
        self, app: App, queues: Collection[str] | None, on_start: Callable[[], None]
    ) -> None:
        """Runs the node until it stops. `on_start` is called before any job runs."""
        self._task = task = asyncio.create_task(self._serve(app, queues, on_start))
        for number in STOP_SIGNALS:
            task.get_loop().add_signal_handler(number, self.request_stop, "signal")
        self._obey()
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    async def _serve(
        self, app: App, queues: Collection[str] | None, on_start: Callable[[], None]
    ) -> None:
        async with app.running(queues) as node:
            self._node = node
            if self._quota is not None:
                set_quota(node, self._quota)
            on_start()
            serving = ", ".join(f"{name} ({limit})" for name, limit in node.queues.items())
            logger.info("node %s is serving %s", node.name, serving or "no queue")
            await node.stopped()

    def _obey(self) -> None:
        assert self._task is not None
        while self._obeyed < max(self._requests.copy().values(), default=0):
            self._obeyed += 1
            if (node := self._node) is None:
                self._task.cancel()
                continue
            if self._obeyed == 1:
                logger.info("node %s is stopping; signal again to release its jobs now", node.name)
            node.request_stop()
