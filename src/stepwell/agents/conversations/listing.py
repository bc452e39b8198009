"""A page of conversations, newest first."""

import json
import re
from dataclasses import dataclass
from datetime import datetime

from stepwell.agents import ids
from stepwell.agents.approvals.approval import moment
from stepwell.agents.models import Usage
from stepwell.agents.runs.store import RunStatus, RunSummary
from stepwell.errors import InvalidInput
from stepwell.queue import checks
from stepwell.queue.db.statement import Statement

_TEXT = re.compile(r'{"role":"\w+","text":"((?:[^"\\]|\\u....|\\[^u]){0,120})')
_LARGEST_PAGE = 1000


@dataclass(frozen=True, slots=True)
class ConversationInfo:
    """One conversation in a page of `Conversations.list`, without its messages."""

    id: str
    agent: str
    title: str
    """The start of the conversation's first message."""
    state: RunStatus
    """The state of the last run that began."""
    runs: int
    usage: Usage
    pending_approvals: int
    parent_run_id: str | None
    created_at: datetime
    updated_at: datetime

    @property
    def cursor(self) -> str:
        """The value to pass as `before=` for the conversations after this one."""
        return f"{self.created_at:%Y%m%dT%H%M%S.%fZ}_{self.id}"


def page(agent: str | None, limit: int, before: str | None) -> Statement[list[ConversationInfo]]:
    created_at, last_id = (None, "") if before is None else _parse_cursor(before)
    return Statement(
        "select * from {schema}.list_conversations("
        "%(agent)s, coalesce(cast(%(at)s as timestamptz), 'infinity'), %(id)s, %(limit)s)",
        {
            "agent": agent,
            "at": created_at,
            "id": last_id,
            "limit": checks.integer("limit", limit, 1, _LARGEST_PAGE),
        },
        lambda rows: [_info(row) for (row,) in rows],
    )


def _parse_cursor(cursor: str) -> tuple[str, str]:
    time, _, last_id = str(cursor).partition("_")
    try:
        return checks.moment("before", datetime.fromisoformat(time)), ids.conversation_id(last_id)
    except ValueError:
        raise InvalidInput(
            f"before must be the .cursor of a conversation, not {cursor!r:.60}"
        ) from None


def _info(row: str) -> ConversationInfo:
    stored = json.loads(row)
    runs = stored["runs"]
    summaries = [RunSummary.read(run["summary"]) for run in runs]
    return ConversationInfo(
        stored["id"],
        stored["agent"],
        _title(stored["opening"]),
        [each for each, run in zip(summaries, runs, strict=True) if run["started"]][-1].state,
        len(runs),
        sum((each.usage for each in summaries), Usage()),
        stored["pending"],
        runs[0]["parent_run"],
        moment(stored["created_at"]),
        max(moment(run["at"]) for run in runs),
    )


def _title(opening: str) -> str:
    """Extract the text from the start of a message's JSON, which may be truncated anywhere."""
    text = _TEXT.match(opening)
    return str(json.loads(f'"{text[1]}"')) if text else ""
