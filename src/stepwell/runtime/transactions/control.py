"""The statements with which stepwell marks a job's transaction, and takes it over at the end."""

from psycopg import sql

from stepwell.errors import InvalidInput
from stepwell.queue.db.statement import Rows, Statement
from stepwell.queue.lifecycle.finish import Outcome

# The deadline is long because a job's commit waits for other transactions' locks, as its own writes
# would.
_COMMIT_DEADLINE = 60
_ROLLBACK_DEADLINE = 5

# The worker's role may have no rights on our tables, and its timeouts are meant for its own
# statements. Its other settings stay until the commit, for deferred triggers.
_TAKE_OVER = f"""
select current_setting('transaction_read_only') = 'on' and pg_current_xact_id_if_assigned() is null,
    current_setting('stepwell.mark', true) = 'on',
    set_config('session_authorization', null, true), set_config('role', %(role)s, true),
    set_config('client_encoding', coalesce(%(encoding)s, pg_client_encoding()::text), true),
    set_config('lock_timeout', '0', true),
    set_config('statement_timeout', '{_COMMIT_DEADLINE - 5}s', true)
"""


def deadline(outcome: Outcome | None) -> float:
    """Return how long it may take to end a transaction with this outcome, or with none."""
    return _ROLLBACK_DEADLINE if outcome is None else _COMMIT_DEADLINE


def marks(name: str) -> list[str]:
    """Return the first statements of a transaction. The last tells whether it is read-only.

    None of them takes a snapshot, so the worker may still choose its isolation level. Behind a
    pooler, only the name lets the rescuer find the session. The mark shows that the transaction at
    the end is still this one.
    """
    return [
        f"set local application_name = {sql.quote(name)}",
        "set local stepwell.mark = 'on'",
        "show transaction_read_only",
    ]


def take_over(role: str | None = None, encoding: str | None = None) -> Statement[bool]:
    """Prepares the transaction for the job's outcome, and tells whether it can only read."""
    return Statement(_TAKE_OVER, {"role": role, "encoding": encoding}, _only_reads)


def _only_reads(rows: Rows) -> bool:
    [(only_reads, marked, *_)] = rows
    if not marked:
        raise ended_by_worker()
    return bool(only_reads)


def aborted(savepoint: str) -> InvalidInput:
    return InvalidInput(
        "the job's transaction was aborted by an SQL error that the worker caught: "
        f"put a statement that may fail inside {savepoint}, a savepoint"
    )


def ended_by_worker() -> InvalidInput:
    error = InvalidInput(
        "the worker ended the job's transaction itself, or reset all its settings: leave that to "
        "stepwell. The job is not tried again, since its writes may have committed"
    )
    error.retryable = False
    return error


def closed_by_worker() -> InvalidInput:
    return InvalidInput(
        "the worker closed the connection of the job's transaction, or an ORM did so because a "
        "statement was cancelled: to limit a statement's time, set local statement_timeout"
    )


def still_running() -> InvalidInput:
    return InvalidInput("the worker returned while its transaction was running a statement")
