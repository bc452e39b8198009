"""Small facts about conversations and runs, for which a whole snapshot would be too much."""

from stepwell.errors import NotFound
from stepwell.queue import json_text
from stepwell.queue.db.statement import Rows, Statement


def agent_of(conversation_id: str) -> Statement[str]:
    def read(rows: Rows) -> str:
        if not rows:
            raise NotFound(f"there is no conversation {conversation_id!r}")
        return str(rows[0][0])

    query = "select agent from {schema}.conversations where id = %(id)s"
    return Statement(query, {"id": conversation_id}, read)


def conversation_of(run_id: str) -> Statement[str | None]:
    return Statement(
        "select conversation_id from {schema}.runs where id = %(id)s",
        {"id": json_text.clean(run_id, 1000)},
        lambda rows: rows[0][0] if rows else None,
    )
