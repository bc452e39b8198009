"""Reading and changing queues' settings. Nodes read the settings in every exchange."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stepwell.queue.db.statement import Statement, nothing
from stepwell.queue.jobs.states import STATES, State
from stepwell.queue.limits.queue_limits import NAMES, Limits, encode


@dataclass(frozen=True)
class QueueInfo:
    """A queue that has jobs, a node or a stored setting."""

    name: str
    paused: bool
    limit: int | None
    """How many jobs each node may run at once, if `scale` has set a limit."""
    nodes: int
    slots: int
    """How many jobs the queue's nodes can run at once, in total."""
    counts: dict[State, int]
    """The number of jobs in each state. Ended jobs count only while they are in history."""
    oldest_wait: float | None
    """For how many seconds the oldest available job has been due."""
    limits: Limits
    """The limits that are in force across all nodes."""
    overridden: tuple[str, ...]
    """The names of the limits that `set_limits` has set or removed."""


def set_paused(queue: str, paused: bool, notify: bool) -> Statement[None]:
    return _set("paused", queue, paused, notify)


def set_limit(queue: str, limit: int | None, notify: bool) -> Statement[None]:
    return _set("node_limit", queue, limit, notify)


def override_limits(queue: str, changes: Mapping[str, object], notify: bool) -> Statement[None]:
    return _override(queue, json.dumps(encode(changes)), notify)


def reset_limits(queue: str, notify: bool) -> Statement[None]:
    return _override(queue, None, notify)


def limits_of(queue: str) -> Statement[Limits]:
    return Statement(
        "select {schema}.limits_of(queues)::text from {schema}.queues where name = %(queue)s",
        {"queue": queue},
        lambda rows: Limits.read(json.loads((rows[0][0] if rows else None) or "{}")),
    )


def describe(counted: bool = True) -> Statement[list[QueueInfo]]:
    """Describes every queue.

    If `counted` is false, it reads no jobs, and so leaves out queues that have jobs but no node or
    setting.
    """
    return Statement(
        """
        with counted as (
            select queue as name, json_object_agg(state, total)::text as counts,
                   min(oldest) filter (where state = 'available') as oldest
            from (
                select queue, state, count(*) as total, min(run_at) as oldest
                from {schema}.jobs where %(counted)s group by queue, state
            ) by_state
            group by queue
        ), served as (
            select key as name, count(*) as nodes, sum(value::integer) as slots
            from {schema}.nodes, jsonb_each(queues)
            where expires_at > now()
            group by key
        )
        select name, coalesce(paused, false), node_limit, coalesce(nodes, 0),
               least(coalesce(node_limit * nodes, slots, 0), (limits ->> 'global_limit')::bigint),
               counts, date_part('epoch', clock_timestamp() - oldest), limits::text,
               array(select jsonb_object_keys(overrides))
        from counted full join served using (name) full join {schema}.queues using (name),
             {schema}.limits_of(queues) limits
        where counts is not null or nodes > 0 or paused or node_limit is not null
           or overrides <> '{}'
        order by name
        """,
        {"counted": counted},
        lambda rows: [_read_queue(*row) for row in rows],
    )


def _override(queue: str, changes: str | None, notify: bool) -> Statement[None]:
    return Statement(
        "select {schema}.override_limits(%(queue)s, %(changes)s, %(notify)s)",
        {"queue": queue, "changes": changes, "notify": notify},
        nothing,
    )


def _set(column: str, queue: str, value: object, notify: bool) -> Statement[None]:
    return Statement(
        f"""
        insert into {{schema}}.queues (name, {column}) values (%(queue)s, %(value)s)
        on conflict (name) do update set {column} = excluded.{column}
        returning case when %(notify)s then pg_notify({{schema}}.channel(), 'control') end
        """,
        {"queue": queue, "value": value, "notify": notify},
        nothing,
    )


def _read_queue(*row: Any) -> QueueInfo:
    name, paused, limit, nodes, slots, counts, oldest, limits, overrides = row
    return QueueInfo(
        name,
        paused,
        limit,
        nodes,
        slots,
        dict.fromkeys(STATES, 0) | json.loads(counts or "{}"),
        oldest,
        Limits.read(json.loads(limits or "{}")),
        tuple(each for each in NAMES if each in overrides),
    )
