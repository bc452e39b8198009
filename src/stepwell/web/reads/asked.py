"""The start of the message that a turn replied to.

PostgreSQL can only read a JSON value whole, and a message may hold 50 MB of attachments. So one
statement reads the smallest of its messages, up to a number of bytes, and parses none of them.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.agents.trials.records import TrialTurn
from stepwell.queue.db.statement import Rows, Statement

_LONGEST = 400
_LONGEST_ESCAPE = len(r"\ud83d\ude00")
_MOST_BYTES = 32 * 2**20

# A stored message begins with its role and its text. This takes no half of an escape.
_START = re.compile(r'\{"role":"(\w+)"(?:,"text":"((?:[^"\\]|\\u\w{4}|\\[^u])*))?')
# A quotation mark in a text has a backslash before it, so neither of these matches there.
_TOOL_NAME = re.compile(r',"tool_name":"([\w-]+)"')
_ATTACHMENTS = ',"attachments":['


@dataclass(frozen=True, slots=True)
class Asked:
    role: str
    text: str
    """Its first 400 characters."""
    is_cut: bool
    tool_name: str | None
    """This and `has_attachments` are known only if the text is short."""
    has_attachments: bool


def asked_in(turns: Sequence[TrialTurn]) -> Statement[dict[int, Asked]]:
    """By the turns' numbers. A turn is left out if its message was too large to read."""

    def read(rows: Rows) -> dict[int, Asked]:
        return {number: asked for number, start in rows if (asked := _asked(start))}

    places = [
        {"number": turn.number, "id": turn.conversation_id, "at": turn.position - 1}
        for turn in turns
    ]
    return Statement(
        """
        select number, left(body::text, %(length)s) from (
            select number, body, sum(pg_column_size(body)) over (
                order by pg_column_size(body), number
            ) as bytes
            from json_to_recordset(%(places)s) place (number integer, id text, at integer)
            cross join lateral (
                select body from {schema}.messages where conversation_id = id and position = at
                offset 0
            ) message
        ) sized
        where bytes <= %(most)s
        """,
        {
            "places": json.dumps(places),
            "length": (_LONGEST + 10) * _LONGEST_ESCAPE,
            "most": _MOST_BYTES,
        },
        read,
    )


def _asked(start: str) -> Asked | None:
    if (found := _START.match(start)) is None:
        return None
    text, tool = json.loads(f'"{found[2] or ""}"'), _TOOL_NAME.search(start)
    is_cut = len(text) > _LONGEST
    return Asked(found[1], text[:_LONGEST], is_cut, tool and tool[1], _ATTACHMENTS in start)
