"""One statement for many callers. Keys that are requested while it runs go in the next batch."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from stepwell.queue.db.statement import Statement
from stepwell.runtime.connections.pool import Runner

Key = TypeVar("Key")
Result = TypeVar("Result")
BatchQuery = Callable[[list[Key]], Statement[Sequence[Result]]]
"""Builds the statement that gives each key's result, in order. Its error reaches every caller."""

_LARGEST_BATCH = 100


class Batcher(Generic[Key, Result]):
    def __init__(self, runner: Runner, batch: BatchQuery[Key, Result]) -> None:
        self._runner = runner
        self._batch = batch
        self._waiting: list[tuple[Key, asyncio.Future[Result]]] = []
        self._task: asyncio.Task[None] | None = None

    async def load(self, key: Key) -> Result:
        result: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((key, result))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._load_all())
        return await result

    async def _load_all(self) -> None:
        while taken := self._waiting[:_LARGEST_BATCH]:
            try:
                results = await self._runner.run(self._batch([key for key, _ in taken]))
            except Exception as error:
                for _, future in taken:
                    if not future.done():
                        future.set_exception(error)
            else:
                for (_, future), result in zip(taken, results, strict=True):
                    if not future.done():
                        future.set_result(result)
            del self._waiting[: len(taken)]
