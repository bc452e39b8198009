"""The turns before and after one turn of a conversation."""

from typing import NamedTuple

from stepwell.queue.db.statement import Rows, Statement


class Neighbour(NamedTuple):
    position: int
    run_id: str | None
    """Only for a turn with no reply, since another run may have tried its position too."""


def neighbour(conversation_id: str, position: int, *, later: bool) -> Statement[Neighbour | None]:
    """A step's own message is no turn: it has no record, tokens or calls, and is not partial."""
    beyond, order = (">", "asc") if later else ("<", "desc")

    def read(rows: Rows) -> Neighbour | None:
        return Neighbour(*rows[0]) if rows else None

    return Statement(
        f"""
        (
            select position, null as run_id from {{schema}}.messages message
            where conversation_id = %(id)s and position {beyond} %(at)s
              and case when {{schema}}.is_reply(message) then (
                  select coalesce(
                      reply -> 'marks' -> 'sent', reply -> 'marks' -> 'tokens',
                      reply -> 'tool_calls', reply -> 'partial'
                  ) is not null
                  from {{schema}}.readable_body(body) reply
              ) end
            order by position {order} limit 1
        )
        union all
        select position, run_id from {{schema}}.unanswered_turns
        where position {beyond} %(at)s
          and run_id = any(array(select id from {{schema}}.runs where conversation_id = %(id)s))
        order by position {order}, run_id nulls first limit 1
        """,
        {"id": conversation_id, "at": position},
        read,
    )
