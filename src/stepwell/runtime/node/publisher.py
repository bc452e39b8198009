"""Publishing a node's workers, so that other programs can enqueue their jobs by name.

The node that started last wins. Registering again after a lost lease is no start. If the winner is
gone for a whole lease, as after a rollback that only stops the new nodes, the newest node that is
left takes its place.
"""

import time
from collections.abc import Mapping
from typing import Any

from stepwell.queue.lifecycle import workers
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.registry import Registry

_REVIEWS_IN_A_LEASE = 3


class Publisher:
    """It lasts for the node's whole life, across registrations."""

    def __init__(self, registry: Registry, lease: float) -> None:
        self._registry = registry
        self._lease = lease
        self._generation: int | None = None
        self._definitions: dict[str, Mapping[str, Any]] = {}
        self._abandoned_since: dict[str, float] = {}
        self._replaced: set[int] = set()

    async def announce(self, runner: Runner, node_id: int) -> None:
        """Give a new registration the node's generation. The first one publishes every worker."""
        self._abandoned_since.clear()
        definitions = self._unpublished() if self._generation is None else {}
        if definitions and self._registry.prefixes:
            earlier = await runner.run(workers.published(list(definitions)))
            self._replaced = {row.generation for row in earlier.values()}
        await self._publish(runner, node_id, definitions)
        await self._withdraw(runner, node_id)

    async def review(self, runner: Runner, node_id: int) -> float:
        """Publish the workers whose rows are missing, older than this node, or abandoned."""
        self._definitions |= self._unpublished()
        stored, now = await runner.run(workers.published(list(self._definitions))), time.monotonic()
        self._abandoned_since = {
            name: self._abandoned_since.get(name, now)
            for name, row in stored.items()
            if not row.has_node
        }
        due = {
            name: definition
            for name, definition in self._definitions.items()
            if self._is_due(name, stored.get(name), now)
        }
        if due:
            await self._publish(runner, node_id, due)
        await self._withdraw(runner, node_id)
        return self._lease / _REVIEWS_IN_A_LEASE

    def _is_due(self, name: str, row: workers.Published | None, now: float) -> bool:
        if row is None or row.generation < (self._generation or 0):
            return True
        if row.has_node:
            return False
        # A node of the same code takes the row at once, and so keeps it from the older nodes.
        return (
            row.definition == self._definitions[name]
            or now - self._abandoned_since[name] >= self._lease
        )

    def _unpublished(self) -> dict[str, Mapping[str, Any]]:
        names = [name for name in self._registry.names if name not in self._definitions]
        return self._registry.definitions(names)

    async def _withdraw(self, runner: Runner, node_id: int) -> None:
        if prefixes := self._registry.prefixes:
            await runner.run(workers.withdraw(node_id, prefixes, self._replaced))

    async def _publish(
        self, runner: Runner, node_id: int, definitions: Mapping[str, Mapping[str, Any]]
    ) -> None:
        self._generation = await runner.run(workers.publish(node_id, self._generation, definitions))
        self._definitions |= definitions
