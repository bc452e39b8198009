"""Deciding who caused the failure of an attempt that had a transaction."""

from dataclasses import dataclass
from typing import Literal

import psycopg
from psycopg.errors import DeadlockDetected, ReadOnlySqlTransaction, SerializationFailure

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db.connection import is_transient, sqlstate_of

CONFLICTS = (SerializationFailure, DeadlockDetected)

Blame = Literal["job", "conflict", "outage", "database"]
"""A `conflict` is with another transaction. In an `outage`, the transaction never began."""

# A session is ended with these when its transaction has been open or idle for too long. PgBouncer
# has one code for all its errors, and does not translate its messages.
_TOO_SLOW = ("25P03", "25P04")
_TOO_SLOW_FOR_POOLER = ("idle transaction timeout", "transaction timeout", "query timeout")
_REFUSALS_OF_ORMS = ("PendingRollbackError", "TransactionManagementError")


@dataclass(slots=True)
class Trouble:
    """What has gone wrong between a job's transaction and the database."""

    outage: DatabaseUnavailable | None = None
    error: psycopg.Error | None = None
    raised: BaseException | None = None
    """The exception that `error` stands for, if an ORM's driver raised it."""
    misuse: Exception | None = None
    """What the worker did to the transaction, if a later error has shown that."""
    at_commit: bool = False
    """Whether `error` came from stepwell's statements, after the worker had returned."""
    lost: bool = False
    """Whether the connection broke."""

    def blame(self, failure: BaseException) -> tuple[Blame, BaseException]:
        """Return who caused `failure`, and the error that says most about it."""
        if self.outage is not None and _led_to(self.outage, failure):
            return "outage", self.outage
        if self.misuse is not None:
            return "job", self.misuse
        error = self.error
        if error is not None and _was_too_slow(error):
            return "job", error
        followed = error is not None and _led_to(self.raised or error, failure)
        if isinstance(error, CONFLICTS) and followed:
            return "conflict", error
        if self.lost and error is not None:
            return "database", error
        if error is None or not followed:
            return "job", failure
        if isinstance(error, ReadOnlySqlTransaction):  # It was writable when it began.
            return "job", failure
        return ("database", error) if self.at_commit and is_transient(error) else ("job", failure)


def follows_an_error(error: BaseException) -> bool:
    """Whether a statement was refused only because an earlier one had failed."""
    return sqlstate_of(error) == "25P02" or type(error).__name__ in _REFUSALS_OF_ORMS


def _was_too_slow(error: psycopg.Error) -> bool:
    message = error.diag.message_primary or str(error)
    return error.sqlstate in _TOO_SLOW or message.replace("_", " ") in _TOO_SLOW_FOR_POOLER


def _led_to(cause: BaseException, failure: BaseException) -> bool:
    """Whether `failure` is `cause`, wraps it, or is the refusal of a statement that followed it."""
    unseen, seen = [failure], set()
    while unseen:
        error = unseen.pop()
        if error is cause or follows_an_error(error):
            return True
        if id(error) not in seen:
            seen.add(id(error))
            unseen += [each for each in (error.__cause__, error.__context__) if each is not None]
            unseen += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return False
