"""A page of conversations, newest first."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, get_args
from uuid import UUID

from stepwell.agents import ids
from stepwell.agents.approvals.approval import moment
from stepwell.agents.conversations import words
from stepwell.agents.conversations.tenants import scope
from stepwell.agents.models import Usage
from stepwell.agents.runs.store import RunStatus, RunSummary, read_usage
from stepwell.errors import InvalidInput
from stepwell.queue import checks
from stepwell.queue.db.statement import Routine, Statement
from stepwell.queue.jobs import job_error

_TEXT = re.compile(r'{"role":"\w+","text":"((?:[^"\\]|\\u....|\\[^u]){0,120})')
_LARGEST_PAGE = 1000
_LONGEST_ID = 512
_LONGEST_FAILURE = 300
_SEARCHED_AT_ONCE = 1000

HeldUp = Literal["failing", "needs_approval"]
_STATES = ("running", "completed", "failed", "cancelled", *get_args(HeldUp))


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
    owner: str | None = None
    partition: str | None = None
    dollars: Decimal | None = None
    """The sum of its runs' `dollars`, which include their children's. None if no run has any."""
    is_estimate: bool = False
    """Whether `dollars` counts some call at a bound, in place of its reported usage."""
    unpriced_runs: int = 0
    """How many runs are missing from `dollars`, since they called a model at an unknown cost."""
    failed_run_id: str | None = None
    """The last run that failed, even if later ones have completed."""
    failure: str | None = None
    """The start of that run's `detail`, or else its `reason`."""
    uncounted_runs: int = 0
    """How many of `unpriced_runs` had neither `prices=` nor a budget, so that no cost was kept."""
    activity: Literal["running", "waiting", "failing", "needs_approval"] | None = None
    """What the active run is doing, with its children. None if no run is active."""
    error: str | None = None
    """While it is "failing": the start of the last error of the job that has failed most often."""
    tokens: int = 0
    """The tokens of `usage`, and those of the children that a run still waits for."""

    @property
    def cursor(self) -> str:
        """The value to pass as `before=` for the conversations after this one."""
        return _cursor(self.created_at, self.id)


class ConversationList(list[ConversationInfo]):
    """A page of `Conversations.list`."""

    next_cursor: str | None = None
    """Pass this as `before=` to go on, even if the page is short or empty. None at the end."""


@dataclass(frozen=True)
class Listing:
    """The filters of `Conversations.list`."""

    agent: str | None
    partition: str | None
    owner: str | None
    state: RunStatus | HeldUp | None
    any_failed: bool | None
    sub_agents: bool | None
    search: str | None
    id: str | UUID | None

    def page(self, limit: int, before: str | None) -> Routine[ConversationList]:
        """A search reads one slice, but one for words goes on to the end of a tenant or owner."""
        checks.integer("limit", limit, 1, _LARGEST_PAGE)
        chosen, patterns, page = self._filter(), words.patterns(self.search), ConversationList()
        goes_on = patterns and (self.partition or self.owner)
        while True:
            created_at, last_id = ("infinity", "") if before is None else parse_cursor(before)
            stored = yield Statement(
                "select {schema}.find_conversations(cast(%(filter)s as jsonb), "
                "cast(%(patterns)s as text[]), cast(%(at)s as timestamptz), %(id)s, %(limit)s, "
                "%(most)s)",
                {
                    "filter": chosen,
                    "patterns": patterns,
                    "at": created_at,
                    "id": last_id,
                    "limit": limit - len(page),
                    "most": _SEARCHED_AT_ONCE if patterns or self._held_up else limit,
                },
                lambda rows: json.loads(rows[0][0]),
            )
            page.extend(map(_info, stored["found"]))
            last = stored["reached"]
            before = page.next_cursor = last and _cursor(moment(last["created_at"]), last["id"])
            if before is None or len(page) == limit or not goes_on:
                return page

    @property
    def _held_up(self) -> str | None:
        return self.state if self.state in get_args(HeldUp) else None

    def _filter(self) -> str:
        for name in ("any_failed", "sub_agents"):
            if not isinstance(value := getattr(self, name), bool | None):
                raise InvalidInput(f"{name} must be True, False or None, not {value!r:.60}")
        if self.state is not None:
            checks.one_of("state of a conversation", self.state, _STATES)
        return json.dumps(
            {
                **scope(self.partition, self.owner),
                **_id_filter(self.id),
                "agent": self.agent,
                "state": "running" if self._held_up else self.state,
                "held_up": self._held_up,
                "any_failed": self.any_failed,
                "sub_agents": self.owner is None if self.sub_agents is None else self.sub_agents,
            }
        )


def _id_filter(given: str | UUID | None) -> dict[str, str]:
    """A pasted id may bring white space with it, but a stored one may also have spaces."""
    if given is None:
        return {}
    text = str(given) if isinstance(given, UUID) else given
    trimmed = (text.strip() or text) if isinstance(text, str) else text
    return {"id": text, "trimmed_id": checks.name("id", trimmed, _LONGEST_ID)}


def _cursor(created_at: datetime, conversation_id: str) -> str:
    return f"{created_at:%Y%m%dT%H%M%S.%fZ}_{conversation_id}"


def parse_cursor(cursor: str) -> tuple[str, str]:
    time, _, last_id = str(cursor).partition("_")
    try:
        return checks.moment("before", datetime.fromisoformat(time)), ids.conversation_id(last_id)
    except ValueError:
        raise InvalidInput(
            f"before must be the .cursor of a conversation, not {cursor!r:.60}"
        ) from None


def _info(stored: Mapping[str, Any]) -> ConversationInfo:
    runs = stored["runs"]
    summaries = [RunSummary.read(run["summary"]) for run in runs]
    both = list(zip(summaries, runs, strict=True))
    costs = [Decimal(run["dollars"]) for run in runs if run["dollars"] is not None]
    failures = [
        (run["id"], (each.detail or each.reason or "")[:_LONGEST_FAILURE])
        for each, run in both
        if each.state == "failed"
    ]
    failed_run_id, failure = failures[-1] if failures else (None, None)
    unpriced = [run for each, run in both if run["dollars"] is None and each.usage != Usage()]
    now = stored["now"] or {}
    return ConversationInfo(
        stored["id"],
        stored["agent"],
        _title(stored["opening"]),
        [each for each, run in both if run["started"]][-1].state,
        len(runs),
        sum((each.usage for each in summaries), Usage()),
        stored["pending"],
        runs[0]["parent_run"],
        moment(stored["created_at"]),
        max(moment(run["at"]) for run in runs),
        stored["owner"],
        stored["partition"],
        sum(costs, Decimal(0)) if costs else None,
        any(run["is_estimate"] for run in runs if run["dollars"] is not None),
        len(unpriced),
        failed_run_id,
        failure,
        sum(not run["is_counted"] for run in unpriced),
        now.get("activity"),
        str(job_error.read(now["error"]))[:_LONGEST_FAILURE] if now.get("error") else None,
        sum(read_usage(run["usage_so_far"]).total_tokens for run in runs),
    )


def _title(opening: str) -> str:
    """Extract the text from the start of a message's JSON, which may be truncated anywhere."""
    text = _TEXT.match(opening)
    return str(json.loads(f'"{text[1]}"')) if text else ""
