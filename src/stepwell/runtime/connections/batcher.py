"""One statement for many callers: what is asked during one goes in the next."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from stepwell.queue.db.statement import Statement
from stepwell.runtime.connections.pool import Runner

Q = TypeVar("Q")
A = TypeVar("A")
Batch = Callable[[list[Q]], Statement[Sequence[A]]]
"""Builds the statement that answers each question, in order. If it fails, every asker is told."""

_LARGEST_BATCH = 100


class Batcher(Generic[Q, A]):
    def __init__(self, runner: Runner, batch: Batch[Q, A]) -> None:
        self._runner = runner
        self._batch = batch
        self._waiting: list[tuple[Q, asyncio.Future[A]]] = []
        self._task: asyncio.Task[None] | None = None

    async def ask(self, question: Q) -> A:
        answer: asyncio.Future[A] = asyncio.get_running_loop().create_future()
        self._waiting.append((question, answer))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._answer_all())
        return await answer

    async def _answer_all(self) -> None:
        while taken := self._waiting[:_LARGEST_BATCH]:
            try:
                answers = await self._runner.run(self._batch([question for question, _ in taken]))
            except Exception as error:
                for _, future in taken:
                    if not future.done():
                        future.set_exception(error)
            else:
                for (_, future), answer in zip(taken, answers, strict=True):
                    if not future.done():
                        future.set_result(answer)
            del self._waiting[: len(taken)]
