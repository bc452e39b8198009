"""The statements that begin, work on and end trials."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from stepwell.queue.db.statement import Statement, column, nothing, scalar

Place = tuple[str, int]
"""A stored turn: its run, and its reply's position."""


class Task(NamedTuple):
    """What a job needs to try its turn, apart from the turn itself."""

    run_id: str
    position: int
    conversation_id: str
    context: str
    owner: str | None
    partition: str | None
    budget: str
    agent: str
    """The agent that took the stored turn."""
    first_position: int
    refused: list[int]
    unchecked: list[int]


class Standing(NamedTuple):
    """What decides whether a trial's jobs can run."""

    worker: str
    queue: str
    has_node: bool
    """Whether a node that is alive has the worker."""
    is_paused: bool


def sample(
    agent: str, partition: str | None, since: str, until: str, limit: int
) -> Statement[list[Place]]:
    return Statement(
        """
        select * from {schema}.sample_turns(
            %(agent)s, %(partition)s, %(since)s::timestamptz, %(until)s::timestamptz, %(limit)s
        )
        """,
        {"agent": agent, "partition": partition, "since": since, "until": until, "limit": limit},
        lambda rows: [(run_id, position) for run_id, position in rows],
    )


def begin(
    trial: Mapping[str, Any], places: Sequence[Place], jobs: Sequence[object], notify: bool
) -> Statement[list[int]]:
    """Store the trial, and enqueue a job for each place. Returns the jobs' ids."""
    return Statement(
        "select {schema}.begin_trial(%(trial)s, %(places)s, %(jobs)s, %(notify)s)",
        {
            "trial": json.dumps(trial),
            "places": json.dumps(places),
            "jobs": json.dumps(jobs),
            "notify": notify,
        },
        scalar,
    )


def task(trial_id: str, number: int) -> Statement[Task | None]:
    """The result is None if the turn has a verdict, or has been deleted."""
    return Statement(
        "select * from {schema}.load_trial_turn(%(id)s, %(number)s)",
        {"id": trial_id, "number": number},
        lambda rows: Task(*rows[0]) if rows else None,
    )


def standing(trial_id: str) -> Statement[Standing | None]:
    return Statement(
        """
        select worker, queue, exists (
            select from {schema}.nodes
            where worker = any(workers) and queues ? queue and expires_at > now()
        ), exists (select from {schema}.queues where name = queue and paused)
        from {schema}.trials where id = %(id)s
        """,
        {"id": trial_id},
        lambda rows: Standing(*rows[0]) if rows else None,
    )


def waits_for_rate(trial_id: str) -> Statement[bool]:
    """Whether a rate limit was the last thing to put off one of the trial's jobs."""
    return Statement(
        """
        select exists (
            select from {schema}.jobs_of_trial(%(id)s) job
            where (select wait_reason from {schema}.live_jobs where id = job) = 'rate'
        )
        """,
        {"id": trial_id},
        scalar,
    )


def live_jobs(trial_id: str) -> Statement[list[int]]:
    return Statement("select * from {schema}.jobs_of_trial(%(id)s)", {"id": trial_id}, column)


def ended(trial_ids: list[str]) -> Statement[dict[str, bool]]:
    """Those of the trials that have no job left, or do not exist."""
    return Statement(
        """
        select id from json_array_elements_text(%(ids)s) id
        where not exists (select from {schema}.jobs_of_trial(id))
        """,
        {"ids": json.dumps(trial_ids)},
        lambda rows: {row[0]: True for row in rows},
    )


def delete(trial_id: str) -> Statement[None]:
    return Statement("select {schema}.delete_trial(%(id)s)", {"id": trial_id}, nothing)
