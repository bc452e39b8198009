"""The nodes."""

import json
from dataclasses import dataclass
from datetime import datetime

from stepwell.queue.db.statement import Statement


@dataclass(frozen=True)
class NodeInfo:
    name: str
    leader: bool
    silent: bool
    """Its lease has run out, and its jobs are about to be rescued."""
    executing: int
    started_at: datetime
    workers: list[str]
    queues: dict[str, int]
    """Each with the limit that the node was started with."""


def nodes() -> Statement[list[NodeInfo]]:
    return Statement(
        """
        select name, id in (select node from {schema}.leader where expires_at > now()),
               expires_at <= now(), (select count(*) from {schema}.claims_of(id)),
               started_at, workers, queues::text
        from {schema}.nodes
        order by name, started_at
        """,
        {},
        lambda rows: [NodeInfo(*row[:-1], queues=json.loads(row[-1])) for row in rows],  # type: ignore[misc]
    )
