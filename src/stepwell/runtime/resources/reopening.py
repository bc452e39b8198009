"""Opening a resource again after it has closed by itself, with those that were made from it."""

import asyncio
import logging
from collections.abc import Callable

from stepwell.errors import ResourceError
from stepwell.runtime.resources import reports
from stepwell.runtime.resources.source import Holder, Source

logger = logging.getLogger("stepwell")

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30


async def keep_open(sources: list[Source], holder: Holder, on_reopen: Callable[[], None]) -> None:
    """Run until cancelled. Resources that did not use the broken one stay open."""
    pause = _FIRST_PAUSE
    while True:
        since = holder.loop.time()
        await holder.broken.wait()
        holder.broken.clear()
        if holder.loop.time() - since > _LONGEST_PAUSE:  # Or else it may be breaking as it opens.
            pause = _FIRST_PAUSE
        await _close_spoiled(sources, holder)
        await asyncio.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)
        try:
            for source in sources:
                await source.take(holder)
        except ResourceError as failure:
            logger.error("%s", reports.in_full(failure))
            holder.failure = failure
            holder.broken.set()
        if not holder.broken.is_set():
            logger.info("the resources are open again")
            holder.failure = None
            on_reopen()


async def _close_spoiled(sources: list[Source], holder: Holder) -> None:
    for source in reversed(sources):
        closing = asyncio.create_task(source.release_if_spoiled(holder))
        try:
            await asyncio.shield(closing)
        except asyncio.CancelledError:
            await closing  # Those before it must stay open until it has closed.
            raise
