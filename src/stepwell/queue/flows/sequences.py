"""The statements that find sequences that an ended job blocks, and that resume them."""

from dataclasses import dataclass

from stepwell.queue.db.statement import Statement, scalar


@dataclass(frozen=True, slots=True)
class HaltedSequence:
    """A sequence that the discarded job `job_id` has halted, with `waiting` jobs behind it."""

    key: str
    job_id: int
    waiting: int


def halted(limit: int) -> Statement[list[HaltedSequence]]:
    return Statement(
        """
        select key, job_id, (
            select count(*) from {schema}.turns
            where key = held.key and position > held.position
        )
        from {schema}.turns held where halted order by job_id limit %(limit)s
        """,
        {"limit": limit},
        lambda rows: [HaltedSequence(*row) for row in rows],
    )


def resume(key: str, notify: bool) -> Statement[bool]:
    return Statement(
        """
        select {schema}.resume_sequences(
            array(select job_id from {schema}.turns where key = %(key)s and halted),
            %(notify)s
        ) > 0
        """,
        {"key": key, "notify": notify},
        scalar,
    )


def stopping(node_id: int) -> Statement[set[int]]:
    """Returns the cancelled heads that were running on this node, or on a node that is gone."""
    return Statement(
        "select {schema}.stopping_turns(%(node)s)", {"node": node_id}, lambda rows: set(rows[0][0])
    )


def release_stopped_heads(node_id: int, job_ids: list[int], notify: bool) -> Statement[int]:
    return Statement(
        "select {schema}.pass_turns(%(node)s, %(ids)s::bigint[], %(notify)s)",
        {"node": node_id, "ids": job_ids, "notify": notify},
        scalar,
    )
