"""The statements that insert jobs."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from stepwell.errors import InvalidInput
from stepwell.queue.db.statement import Rows, Statement
from stepwell.queue.jobs.new_job import JobRef, NewJob
from stepwell.queue.lifecycle.once import Call

MAX_BATCH_BYTES = 512 * 2**20

# A line becomes one jsonb value, which holds 256 MiB at most.
_LINE_SIZE = 2**21
_KEYED_LINE_SIZE = 2**25
_OPTIONS_SIZE = 300


def spec_of(job: NewJob, trace: str | None, parent_id: int | None = None) -> Mapping[str, Any]:
    spec = job.spec
    if keyring := spec.get("keyring"):
        spec = keyring.seal_job(spec)
    elif "key_args" in spec and "unique" not in spec:
        spec = {key: value for key, value in spec.items() if key != "key_args"}
    if trace is None and parent_id is None:
        return spec
    return {**spec, "trace": trace, "parent_id": parent_id}


def insert(specs: Sequence[Mapping[str, Any]], notify: bool) -> Statement[list[JobRef]]:
    """Inserts any number of jobs in one statement, which is atomic on any connection."""
    lines = b"\n".join(map(to_json, _lines(specs)))
    if len(lines) > MAX_BATCH_BYTES:
        raise InvalidInput(
            f"these jobs take {len(lines):,} bytes, past the limit of {MAX_BATCH_BYTES:,} "
            "for one call: enqueue them in several"
        )
    return Statement(
        "select {schema}.enqueue_batches(%(lines)s, %(notify)s)",
        {"lines": lines, "notify": notify},
        _read_refs,
    )


def insert_once(
    job_id: int, token: int, call: Call, spec: Mapping[str, Any], notify: bool
) -> Statement[JobRef | None]:
    """Inserts a job, unless the running job has already made this call.

    Returns None if the claim no longer holds.
    """
    return Statement(
        "select * from {schema}.enqueue_once("
        "%(id)s, %(token)s, %(position)s, %(job)s, %(notify)s, %(names)s)",
        {
            "id": job_id,
            "token": token,
            "position": str(call.position),
            "names": call.names,
            "job": to_json(spec).decode(),
            "notify": notify,
        },
        lambda rows: None if rows[0][0] is None else JobRef(*rows[0]),
    )


def _lines(specs: Sequence[Mapping[str, Any]]) -> Iterator[Sequence[Mapping[str, Any]]]:
    # Keys are locked in order only within a line, so jobs with keys get the longest possible lines.
    keyed = any("unique" in spec or "sequence" in spec for spec in specs)
    longest = _KEYED_LINE_SIZE if keyed else _LINE_SIZE
    start = size = 0
    for end, spec in enumerate(specs, 1):
        size += len(spec["args"]) + _OPTIONS_SIZE
        if size > longest or end == len(specs):
            yield specs[start:end]
            start, size = end, 0


def _read_refs(rows: Rows) -> list[JobRef]:
    return [
        ref for ids, duplicates in json.loads(rows[0][0]) for ref in map(JobRef, ids, duplicates)
    ]
