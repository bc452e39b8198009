"""The open approvals, a page at a time."""

import json
from dataclasses import dataclass

from stepwell.agents.approvals.approval import Approval
from stepwell.queue.db.statement import Rows, Statement

MOST_COUNTED = 10_000


@dataclass(frozen=True)
class Inbox:
    approvals: list[Approval]
    next: str | None
    """Pass this as `cursor` to go on, whatever has been decided since. Null at the end."""
    waiting: int
    """How many approvals match, on all pages. The count stops at 10,000."""
    earlier: int
    """How many of those come before this page."""
    previous: str | None
    """The `cursor` of the page before. Null on the first page, and past the end of the count."""


def page(after: int, limit: int, **equal: str | None) -> Statement[Inbox]:
    """`equal` may have a `conversation_id`, `partition`, `owner`, `agent` and `tool`."""

    def read(rows: Rows) -> Inbox:
        texts, waiting, earlier, before = rows[0]
        found = [json.loads(text) for text in texts[:limit]]
        cursor = str(found[-1]["asked_as"]) if len(texts) > limit else None
        previous = None if before is None else str(before)
        return Inbox([Approval.read(row) for row in found], cursor, waiting, earlier, previous)

    return Statement(
        "select * from {schema}.inbox_page(cast(%(filter)s as jsonb), %(after)s, %(n)s, %(most)s)",
        {"filter": json.dumps(equal), "after": after, "n": limit, "most": MOST_COUNTED},
        read,
    )
