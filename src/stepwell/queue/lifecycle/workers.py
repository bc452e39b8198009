"""The statements that publish workers, look them up, and resolve the jobs that came before them."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic_core import to_json

from stepwell.queue.db.statement import Rows, Statement, column, nothing, scalar
from stepwell.queue.jobs.definition import Definition


class Published(NamedTuple):
    generation: int
    has_node: bool
    """Whether a node of that generation is registered."""
    definition: Mapping[str, Any]


class Unresolved(NamedTuple):
    id: int
    args: str
    call: Mapping[str, Any]
    """The fields `given` and `unique` of the job's spec."""


def publish(
    node_id: int | None, generation: int | None, definitions: Mapping[str, Mapping[str, Any]]
) -> Statement[int]:
    """Returns the node's generation, which is a new one if none is given."""
    return Statement(
        "select {schema}.publish_workers(%(node)s, %(generation)s, %(definitions)s)",
        {"node": node_id, "generation": generation, "definitions": to_json(definitions).decode()},
        scalar,
    )


def withdraw(node_id: int, prefixes: Sequence[str], replaced: Collection[int]) -> Statement[None]:
    return Statement(
        "select {schema}.withdraw_workers(%(node)s, %(prefixes)s::text[], %(replaced)s::bigint[])",
        {"node": node_id, "prefixes": list(prefixes), "replaced": list(replaced)},
        nothing,
    )


def published(names: Sequence[str]) -> Statement[dict[str, Published]]:
    return Statement(
        """
        select name, generation, definition::text,
               exists (select from {schema}.nodes where generation = worker.generation)
        from {schema}.published_workers worker where name = any(%(names)s::text[])
        """,
        {"names": list(names)},
        lambda rows: {row[0]: Published(row[1], row[3], json.loads(row[2])) for row in rows},
    )


def look_up(names: Collection[str]) -> Statement[dict[str, Definition]]:
    """Returns the definition for each name that a published worker has, or matches by prefix."""
    return Statement(
        "select {schema}.look_up_workers(%(names)s)", {"names": to_json(list(names))}, _definitions
    )


def with_unresolved_jobs(names: Sequence[str], prefixes: Sequence[str]) -> Statement[list[str]]:
    return Statement(
        "select * from {schema}.unresolved_workers(%(claimant)s)",
        {"claimant": to_json({"workers": names, "prefixes": prefixes}).decode()},
        column,
    )


def unresolved(worker: str, after: int) -> Statement[list[Unresolved]]:
    return Statement(
        "select job_id, arguments, call::text "
        "from {schema}.unresolved_arguments(%(worker)s, %(after)s)",
        {"worker": worker, "after": after},
        lambda rows: [Unresolved(job_id, args, json.loads(call)) for job_id, args, call in rows],
    )


def resolve(
    encrypted: Mapping[str, bool], after: int, sealed: Mapping[int, Mapping[str, Any]], notify: bool
) -> Statement[int | None]:
    """Resolves some of the jobs after the id `after`. Returns the id to go on from, if any.

    `encrypted` has the names of their workers, and says whether each is encrypted.
    """
    return Statement(
        "select {schema}.resolve_jobs("
        "%(workers)s::text[], %(encrypted)s::text[], %(after)s, %(sealed)s, %(notify)s)",
        {
            "workers": list(encrypted),
            "encrypted": [name for name in encrypted if encrypted[name]],
            "after": after,
            "sealed": to_json(sealed).decode(),
            "notify": notify,
        },
        scalar,
    )


def _definitions(rows: Rows) -> dict[str, Definition]:
    found = json.loads(bytes(rows[0][0]))
    return {name: Definition.from_json(stored) for name, stored in found.items()}
