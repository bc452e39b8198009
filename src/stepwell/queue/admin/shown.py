"""Changes that apply only if their target still stands as an operator saw it."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from stepwell.queue.admin.job_admin import Change
from stepwell.queue.db.statement import Rows, Statement, scalar
from stepwell.queue.jobs.states import State


class JobsChanged(NamedTuple):
    changed: int
    moved: dict[int, State | None]
    """The present state of each job that is not as shown. If there is any, none was changed."""


def change_jobs(
    how: Change, shown: Sequence[tuple[int, State, int]], notify: bool
) -> Statement[JobsChanged]:
    """Changes all the jobs or none. Each is given by its id, its state and its attempt."""
    ids, states, attempts = ([job[field] for job in shown] for field in range(3))
    return Statement(
        f"""
        select case when moved is not null then 0
                    else cardinality({{schema}}.{how}_jobs(%(ids)s::bigint[], %(notify)s)) end,
               moved::text
        from {{schema}}.jobs_changed_since(
            %(ids)s::bigint[], %(states)s::text[], %(attempts)s::integer[]
        ) moved
        """,
        {"ids": ids, "states": states, "attempts": attempts, "notify": notify},
        _read_jobs_changed,
    )


def failed_attempts(workflow_id: int) -> Statement[int]:
    return Statement("select {schema}.failed_attempts(%(id)s)", {"id": workflow_id}, scalar)


def retry_workflow(
    workflow_id: int,
    finished_at: datetime | None,
    cancelled: int,
    discarded: int,
    attempts: int | None,
    notify: bool,
) -> Statement[int | None]:
    """Returns how many jobs it retried, or None if the workflow is not as shown."""
    return Statement(
        """
        select case when {schema}.workflow_failed_as_shown(
            %(id)s, %(finished_at)s, %(cancelled)s, %(discarded)s, %(attempts)s
        ) then {schema}.retry_workflow(%(id)s, %(notify)s) end
        """,
        {
            "id": workflow_id,
            "finished_at": finished_at,
            "cancelled": cancelled,
            "discarded": discarded,
            "attempts": attempts,
            "notify": notify,
        },
        scalar,
    )


def change_queue(
    queue: str, shown: Mapping[str, Any], changes: Mapping[str, Any], reset: bool, notify: bool
) -> Statement[list[str] | None]:
    """Makes all the changes, or else returns the names of the settings that are not as shown."""
    return Statement(
        "select {schema}.change_queue(%(queue)s, %(shown)s, %(changes)s, %(reset)s, %(notify)s)",
        {
            "queue": queue,
            "shown": json.dumps(shown),
            "changes": json.dumps(changes),
            "reset": reset,
            "notify": notify,
        },
        scalar,
    )


def _read_jobs_changed(rows: Rows) -> JobsChanged:
    [(changed, moved)] = rows
    return JobsChanged(changed, {int(id): state for id, state in json.loads(moved or "{}").items()})
