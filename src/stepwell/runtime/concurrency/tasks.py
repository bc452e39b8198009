"""Starting background tasks, waiting for them with a time limit, and reading their errors."""

import asyncio
from collections.abc import Awaitable, Collection, Coroutine
from typing import Any


class Tasks(set[asyncio.Task[Any]]):
    """The tasks that are still running, held here since the event loop holds them only weakly."""

    def start(self, work: Coroutine[Any, Any, object], name: str | None = None) -> None:
        task = asyncio.create_task(work, name=name)
        self.add(task)
        task.add_done_callback(self.discard)

    def cancel(self) -> None:
        for task in self:
            task.cancel()


async def wait_for_tasks(
    tasks: Collection[asyncio.Task[Any]], seconds: float | None = None
) -> None:
    if tasks:
        await asyncio.wait(tasks, timeout=seconds)


async def within(seconds: float, work: Awaitable[None]) -> bool:
    """Return whether the work succeeded in time. Late work is cancelled but not waited for."""
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        await asyncio.wait([task], timeout=seconds)
        return task.done() and task.exception() is None
    finally:
        task.cancel()


async def first(*waits: Awaitable[object]) -> None:
    """Wait for whichever ends first, and cancel the others."""
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    for task in done:
        task.result()


def leaves(error: BaseException) -> list[BaseException]:
    """Return the errors in a `TaskGroup`'s exception, however deep its groups are nested."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for each in error.exceptions for leaf in leaves(each)]
    return [error]
