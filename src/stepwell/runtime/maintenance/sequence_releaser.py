"""Letting a sequence continue once the worker of its cancelled head has stopped."""

import asyncio

from stepwell.queue.flows import sequences
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.execution.executor import Executor
from stepwell.runtime.settings import NodeSettings


class SequenceReleaser:
    def __init__(
        self,
        node_id: int,
        settings: NodeSettings,
        runner: Runner,
        release_runner: Runner,
        executor: Executor,
        exchange_under_way: asyncio.Lock,
    ) -> None:
        """`release_runner` runs the release, which may wait for an uncommitted enqueue's lock."""
        self._node_id = node_id
        self._settings = settings
        self._runner = runner
        self._release_runner = release_runner
        self._executor = executor
        self._exchange_under_way = exchange_under_way

    async def release_stopped_heads(self) -> float:
        settings = self._settings
        if not (stopping := await self._runner.run(sequences.stopping(self._node_id))):
            return settings.poll
        # Wait for the exchange under way. After it, a head that has not started on this node never
        # will.
        async with self._exchange_under_way:
            running = {
                attempt.task: attempt.claim.id
                for attempt in self._executor.in_slots
                if attempt.claim.id in stopping and not attempt.task.done()
            }
        if stopped := list(stopping.difference(running.values())):
            release = sequences.release_stopped_heads(self._node_id, stopped, settings.notify)
            await self._release_runner.run(release)
            self._executor.hint()
        else:
            await asyncio.wait(running, timeout=settings.poll, return_when=asyncio.FIRST_COMPLETED)
        return 0
