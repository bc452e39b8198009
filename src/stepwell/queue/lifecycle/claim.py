"""Claims: what a node receives for each job, and the statements that find and check claims."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from stepwell.queue.db.statement import Statement, scalar

SUSPECT_AFTER_RESCUES = 2
_DISCARDED_AT_RESCUES = 5  # As in `record_attempts`.


class Claim(NamedTuple):
    """One attempt's right to a job. From `id` on, the fields are those of `describe_claim`."""

    token: int
    born_claimed: bool
    """Whether the commit that inserted the job also claimed it, so that it never waited."""
    id: int
    queue: str
    worker: str
    args: str | None
    """None if there is a checkpoint or the arguments are large: see `bulky_values`."""
    attempt: int
    attempts_left: int
    rescues: int
    timeout: float | None
    waited: float
    trace: str | None
    continue_trace: bool
    tags: list[str] | None
    meta: str | None
    due_at: str | None
    partition: str | None
    weight: int
    size: int = 0
    """The bytes that the job's arguments, checkpoint and errors took as stored."""
    in_workflow: bool = False
    created_at: str | None = None
    started_at: str | None = None
    wait_began_at: str | None = None
    """When the last attempt ended, or None before the first."""
    wait_reason: str | None = None
    """What the job last waited for before it fell due, or None for at most its own delay."""

    @property
    def is_suspect(self) -> bool:
        return self.rescues >= SUSPECT_AFTER_RESCUES

    @property
    def is_last_chance(self) -> bool:
        """Whether one more rescue would discard the job."""
        return self.rescues + 1 >= _DISCARDED_AT_RESCUES


_DESCRIBED = len(Claim._fields) - Claim._fields.index("id")


def read_claims(
    token: int, described: Sequence[Sequence[Any]] | None, *, born_claimed: bool = False
) -> list[Claim]:
    # A newer schema may return extra fields, which are ignored.
    return [Claim(token, born_claimed, *fields[:_DESCRIBED]) for fields in described or ()]


def bulky_values(claim: Claim) -> Statement[tuple[str, str | None] | None]:
    """Returns the arguments and the checkpoint, or None if the claim no longer holds."""
    return Statement(
        "select args, checkpoint from {schema}.bulky_values(%(id)s, %(token)s)",
        {"id": claim.id, "token": claim.token},
        lambda rows: (rows[0][0], rows[0][1]) if rows else None,
        claim.size,
    )


def arguments_of(job_id: int) -> Statement[str | None]:
    """Returns the arguments that a claim left out, whether or not the claim still holds."""
    return Statement(
        "select (select args::text from {schema}.jobs where id = %(id)s)", {"id": job_id}, scalar
    )


def tokens_of(job_ids: list[int]) -> Statement[dict[int, int | None]]:
    return Statement(
        "select * from {schema}.tokens_of(%(ids)s::bigint[])",
        {"ids": job_ids},
        lambda rows: {row[0]: row[1] for row in rows},
    )


def claims_of(node_id: int) -> Statement[list[tuple[int, int]]]:
    """Returns the job id and token of every claim that the node holds."""
    return Statement(
        "select * from {schema}.claims_of(%(node)s)",
        {"node": node_id},
        lambda rows: [(job_id, token) for job_id, token in rows],
    )


def orphans(limit: int) -> Statement[list[Claim]]:
    return Statement(
        "select * from {schema}.orphans(%(limit)s)",
        {"limit": limit},
        lambda rows: [read_claims(token, [described])[0] for token, described in rows],
    )


def channel() -> Statement[str]:
    """Returns the name of the NOTIFY channel that announces new and cancelled jobs."""
    return Statement("select {schema}.channel()", {}, scalar)


def count_errors(claim: Claim, types: list[str]) -> Statement[int]:
    """Counts the errors of these types that the job has recorded under this attempt's number."""
    return Statement(
        "select {schema}.count_errors(%(id)s, %(types)s::text[])",
        {"id": claim.id, "types": types},
        scalar,
    )
