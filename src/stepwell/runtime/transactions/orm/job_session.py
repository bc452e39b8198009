"""The SQLAlchemy session that a worker is given, which lasts as long as the job's transaction."""

import sys
from functools import lru_cache
from typing import Any

from sqlalchemy import event
from sqlalchemy.orm import Session, SessionTransaction

from stepwell.errors import InvalidInput

_WRITES = ("insert", "update", "delete")


class JobSession:
    """A session of the maker's own class and settings, whose commits only release savepoints."""

    def __init__(self, maker: Any, *, asynchronous: bool) -> None:
        self.given = maker(join_transaction_mode="create_savepoint")
        self.blocking: Session = self.given.sync_session if asynchronous else self.given
        self._has_written = self._is_aborted = False
        event.listen(self.blocking, "after_transaction_end", self._after_transaction)
        for each in {self.given, self.blocking}:
            each.__class__ = _staying_open(each.__class__, each is not self.blocking)
            vars(each)["_job_session"] = self

    def note_statement(self, sql: str) -> None:
        self._is_aborted = False
        self._has_written |= sql.lstrip()[:6].lower() in _WRITES

    def note_failure(self) -> None:
        self._is_aborted = True

    def keep_writes(self) -> None:
        """Flush, and release the session's savepoint. As after a close, its objects stay loaded."""
        session = self.blocking
        if session.in_transaction():
            expires, session.expire_on_commit = session.expire_on_commit, False
            try:
                session.commit()
            finally:
                session.expire_on_commit = expires

    def leave_block(self, failed: bool) -> None:
        if failed or self._is_aborted or not self.blocking.is_active:
            self.blocking.rollback()
        else:
            self.keep_writes()

    def close(self, failed: bool) -> None:
        session = self.blocking
        if failed or self._is_aborted or not session.is_active:
            session.rollback()
        elif self._has_written or session.new or session.deleted or session.dirty:
            # An ordinary session would drop them, but a job's session promises to keep them.
            raise InvalidInput(
                "the job's session was closed with writes that it had not committed: leave it "
                "open or call commit() to keep them, or call rollback() to drop them"
            )

    def _after_transaction(self, session: Session, transaction: SessionTransaction) -> None:
        if transaction.parent is None:
            self._has_written = False


class _StayingOpen:
    _job_session: JobSession

    def close(self) -> None:
        self._job_session.close(sys.exception() is not None)

    def __exit__(self, kind: object, *_: object) -> None:
        self._job_session.leave_block(kind is not None)


class _StayingOpenAsync:
    _job_session: JobSession
    run_sync: Any

    async def close(self) -> None:
        failed = sys.exception() is not None  # The greenlet does not see it.
        await self.run_sync(lambda _: self._job_session.close(failed))

    async def __aexit__(self, kind: object, *_: object) -> None:
        await self.run_sync(lambda _: self._job_session.leave_block(kind is not None))


@lru_cache(maxsize=64)
def _staying_open(base: type, asynchronous: bool) -> type:
    # Python changes an object's class only to one whose first base has the same layout.
    methods = vars(_StayingOpenAsync if asynchronous else _StayingOpen)
    return type(base.__name__, (base,), {k: v for k, v in methods.items() if callable(v)})
