"""Copying a conversation, to go on from an earlier point."""

from collections.abc import Mapping

from stepwell.agents import ids
from stepwell.agents.models import Message
from stepwell.errors import InvalidInput, NotFound
from stepwell.queue import checks
from stepwell.queue.db.statement import Statement, scalar
from stepwell.runtime.connections.database import Database


async def fork(
    database: Database, source: str, visible: Mapping[int, Message], at: int, copy: str
) -> None:
    """Copy the messages up to `at`, extended so that no tool call is parted from its result."""
    positions = list(visible)
    last = positions[checks.integer("at", at, -len(positions), len(positions) - 1)]
    while visible[last].role == "tool":
        last -= 1
    last += len(visible[last].tool_calls)
    if last not in visible:
        raise InvalidInput(f"message {at} has tool calls that are still open: fork before it")

    outcome = await database.run(
        Statement(
            "select {schema}.fork_conversation(%(source)s, %(length)s, %(copy)s, %(run)s)",
            {"source": source, "length": last + 1, "copy": copy, "run": ids.new_run_id(copy, None)},
            scalar,
        )
    )
    if outcome == "missing":
        raise NotFound(f"conversation {source!r} has just been deleted")
    if outcome == "taken":
        raise InvalidInput(f"there is already a conversation {copy!r}")
