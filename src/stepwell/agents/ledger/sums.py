"""Summing the ledger by any of its keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Literal, get_args

from stepwell.agents import ids
from stepwell.agents.ledger.entries import LONGEST_MODEL_NAME
from stepwell.errors import InvalidInput
from stepwell.queue import checks
from stepwell.queue.db.statement import Rows, Statement

UsageKey = Literal["partition", "owner", "agent", "model", "day"]
"""What `Conversations.usage` can sum by."""

_LONGEST = {"owner": ids.MAX_ID_LENGTH, "model": LONGEST_MODEL_NAME}
_SUMS = """
    count(*), coalesce(sum(input_tokens + output_tokens), 0)::bigint, sum(dollars),
    coalesce(sum(input_tokens), 0)::bigint, coalesce(sum(output_tokens), 0)::bigint,
    count(*) filter (where is_bound), count(*) filter (where dollars is null)
"""


@dataclass(frozen=True, slots=True)
class UsageSum:
    """The sum of some model calls. A key is None unless the calls were summed by it."""

    calls: int
    tokens: int
    dollars: Decimal | None
    """What the calls with a known price cost. It is None if there were calls, and none had one."""
    input_tokens: int
    output_tokens: int
    bound_calls: int
    """How many of the calls count at their bound, since they have reported no usage."""
    unpriced_calls: int
    """How many of the calls are missing from `dollars`, since their model had no known price."""
    partition: str | None = None
    owner: str | None = None
    agent: str | None = None
    model: str | None = None
    day: date | None = None
    """The day in UTC."""


def sums(
    by: Sequence[UsageKey],
    since: date | None,
    until: date | None,
    **equal: str | None,
) -> Statement[list[UsageSum]]:
    """`equal` has the values that keys must have. Rows come in the order of their keys."""
    if isinstance(by, str) or not isinstance(by, Sequence):
        raise InvalidInput(f'by must be a list of keys, such as ["model", "day"], not {by!r:.60}')
    keys = list(dict.fromkeys(checks.one_of("key in by", key, get_args(UsageKey)) for key in by))
    given = {
        key: checks.name(key, value, _LONGEST.get(key, checks.MAX_NAME_LENGTH))
        for key, value in equal.items()
        if value is not None
    }
    conditions = [f"{key} = %({key})s" for key in given]
    columns = ["(called_at at time zone 'UTC')::date" if key == "day" else key for key in keys]
    listed = ", ".join(columns)
    start, end = period(since, until)

    def read(rows: Rows) -> list[UsageSum]:
        return [
            UsageSum(
                calls, tokens, dollars if calls else Decimal(0), *rest[:4],
                **dict(zip(keys, rest[4:], strict=True)),
            )
            for calls, tokens, dollars, *rest in rows
        ]  # fmt: skip

    # Only names from the lists above are put into the text.
    return Statement(
        f"""
        select {", ".join([_SUMS, *columns])} from {{schema}}.ledger_entries
        where {" and ".join([*conditions, "called_at >= %(since)s and called_at < %(until)s"])}
        {f"group by {listed} order by {listed}" if keys else ""}
        """,
        {**given, "since": start, "until": end},
        read,
    )


def period(since: date | None, until: date | None) -> tuple[str, str]:
    """The two ends as text for PostgreSQL. A date stands for its start in UTC."""
    return (
        "-infinity" if since is None else _moment("since", since),
        "infinity" if until is None else _moment("until", until),
    )


def _moment(what: str, given: date) -> str:
    if isinstance(given, date) and not isinstance(given, datetime):
        given = datetime.combine(given, time(), UTC)
    return checks.moment(what, given)
