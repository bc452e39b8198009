"""The statements that enqueue, read, cancel and retry whole workflows."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pydantic_core import to_json

from stepwell.queue.db.statement import Rows, Statement, scalar
from stepwell.queue.flows.graph import Graph, IfFailed
from stepwell.queue.jobs.states import State

WorkflowState = Literal["running", "completed", "cancelled", "discarded"]
"""A workflow's state: `running` until all its jobs have ended, then the worst of their states."""


@dataclass(frozen=True, slots=True)
class WorkflowRef:
    """An enqueued workflow. `job_ids` lists the jobs in the order added, then the callbacks."""

    id: int
    job_ids: list[int]


@dataclass(frozen=True)
class WorkflowInfo:
    """A workflow as it stood when it was read.

    Its `state` is `running` until all its jobs have ended. It is then `discarded` if any job was
    discarded, otherwise `cancelled` if any job was cancelled, and otherwise `completed`.
    """

    id: int
    name: str
    state: WorkflowState
    counts: dict[State, int]
    created_at: datetime
    finished_at: datetime | None


@dataclass(frozen=True)
class WorkflowJob:
    """A job and its place in a workflow. `needs` has the ids of the jobs that it runs after."""

    id: int
    name: str | None
    worker: str
    state: State
    needs: list[int]
    if_failed: IfFailed
    callback: bool
    parent_id: int | None


_STATE = "case when finished_at is null then 'running' else ending end"
_INFO = f"""
    select id, name, {_STATE}, (
        select coalesce(json_object_agg(state, total), '{{}}') from (
            select state, count(*) as total from {{schema}}.members_of(id) group by state
        ) totals
    ), created_at, finished_at
    from {{schema}}.workflows
"""


def insert(
    graph: Graph, specs: Sequence[Mapping[str, Any]], notify: bool
) -> Statement[WorkflowRef]:
    return Statement(
        "select {schema}.enqueue_workflow(%(graph)s, %(notify)s)",
        {"graph": to_json(graph.wire(specs)), "notify": notify},
        _read_ref,
    )


def get(workflow_id: int) -> Statement[list[WorkflowInfo]]:
    return Statement(f"{_INFO} where id = %(id)s", {"id": workflow_id}, _read_infos)


def page(limit: int, before: int | None, state: str | None) -> Statement[list[WorkflowInfo]]:
    return Statement(
        f"""
        {_INFO} where id < %(before)s and coalesce({_STATE} = %(state)s, true)
        order by id desc limit %(limit)s
        """,
        {"limit": limit, "before": 2**63 - 1 if before is None else before, "state": state},
        _read_infos,
    )


def ended(workflow_ids: list[int]) -> Statement[dict[int, None]]:
    """Returns the ids of the workflows that have finished or do not exist."""
    return Statement(
        """
        select unnest(%(ids)s::bigint[]) except
        select id from {schema}.workflows where id = any(%(ids)s::bigint[]) and finished_at is null
        """,
        {"ids": workflow_ids},
        lambda rows: dict.fromkeys(row[0] for row in rows),
    )


def members(workflow_id: int, limit: int, after: int) -> Statement[list[WorkflowJob]]:
    return Statement(
        """
        select job_id, name, worker, state, {schema}.needs_of(job_id),
               case when needs_success then 'cancel' else 'run' end, callback, parent_id
        from {schema}.members_of(%(id)s, %(after)s, %(limit)s)
        """,
        {"id": workflow_id, "limit": limit, "after": after},
        lambda rows: [WorkflowJob(*row) for row in rows],
    )


def change(how: Literal["cancel", "retry"], workflow_id: int, notify: bool) -> Statement[int]:
    """Cancels or retries a workflow, and returns how many jobs it changed."""
    return Statement(
        f"select {{schema}}.{how}_workflow(%(id)s, %(notify)s)",
        {"id": workflow_id, "notify": notify},
        scalar,
    )


def _read_ref(rows: Rows) -> WorkflowRef:
    workflow_id, job_ids = json.loads(rows[0][0])
    return WorkflowRef(workflow_id, job_ids or [])


def _read_infos(rows: Rows) -> list[WorkflowInfo]:
    return [WorkflowInfo(*row) for row in rows]
