"""The statements behind registrations, heartbeats and leadership."""

import json
from collections.abc import Mapping
from datetime import datetime

from stepwell.queue.db.statement import Statement, column, nothing
from stepwell.queue.limits.queue_limits import Limits


def application_name(node_id: int) -> str:
    """The `application_name` by which the rescuer finds a frozen node's sessions."""
    return f"stepwell node {node_id}"


def register(
    node_id: int,
    name: str,
    queues: Mapping[str, int],
    declared: Mapping[str, Limits],
    workers: list[str],
    lease: float,
    *,
    is_guest: bool = False,
) -> Statement[None]:
    limits = {queue: declared[queue].stored() for queue in queues if queue in declared}
    return Statement(
        """
        select {schema}.register_node(
            %(id)s, %(name)s, %(queues)s, %(limits)s, %(workers)s::text[],
            make_interval(secs => %(lease)s), %(is_guest)s
        )
        """,
        {
            "id": node_id,
            "name": name,
            "queues": json.dumps(queues),
            "limits": json.dumps({queue: each for queue, each in limits.items() if each}),
            "workers": workers,
            "lease": lease,
            "is_guest": is_guest,
        },
        nothing,
    )


def beat(node_id: int) -> Statement[bool]:
    """Renews the node's lease. Returns False if the rescuer has ended the registration."""
    return Statement(
        """
        update {schema}.nodes node
        set expires_at = now() + lease,
            steady_since = case when {schema}.is_beating(node) then steady_since else now() end
        where id = %(id)s
        returning id
        """,
        {"id": node_id},
        bool,
    )


def leave(node_id: int) -> Statement[None]:
    return Statement("select {schema}.deregister_node(%(id)s)", {"id": node_id}, nothing)


def elect(node_id: int, lease: float) -> Statement[tuple[bool, datetime]]:
    """Returns whether the node is now the leader, and the database's time."""
    return Statement(
        "select {schema}.elect(%(id)s, %(lease)s), clock_timestamp()",
        {"id": node_id, "lease": lease},
        lambda rows: (rows[0][0], rows[0][1]),
    )


def has_leader(lease: float) -> Statement[bool]:
    return Statement(
        """
        select 1 from {schema}.leader
        where {schema}.still_leads(leader, make_interval(secs => %(lease)s))
        """,
        {"lease": lease},
        bool,
    )


def expire(leader_id: int) -> Statement[list[str]]:
    """Ends the registrations whose lease has expired, and returns the names of their nodes."""
    return Statement("select {schema}.expire_nodes(%(id)s)", {"id": leader_id}, column)


def serving(workers: list[str], queue: str) -> Statement[bool]:
    """Whether a registered node serves the queue and has one of these exact worker names."""
    return Statement(
        "select 1 from {schema}.nodes where workers && %(workers)s::text[] and queues ? %(queue)s",
        {"workers": workers, "queue": queue},
        bool,
    )
