"""The SQLAlchemy session that a worker is given, which outlives the worker's `with` blocks."""

from copy import copy
from functools import lru_cache
from typing import Any

from sqlalchemy.orm import Session


def new_session(maker: Any, *, asynchronous: bool) -> Any:
    """Return a session of the maker's own class and settings, whose commits are savepoints."""
    maker = copy(maker)
    maker.class_ = _staying_open(maker.class_, asynchronous)
    return maker(join_transaction_mode="create_savepoint")


def keep_writes(session: Session) -> None:
    """Flush, and release the session's savepoint. As after a close, its objects stay loaded."""
    expires, session.expire_on_commit = session.expire_on_commit, False
    try:
        session.commit()
    finally:
        session.expire_on_commit = expires


class HeldListeners:
    """Stands in for a session's `after_commit` listeners, which must wait for the real commit."""

    def __init__(self, session: Session) -> None:
        events: Any = session.dispatch
        self.run = events.after_commit.for_modify(events)
        events.after_commit = self

    def __call__(self, session: Session) -> None:
        """The session has only released a savepoint."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.run, name)


def _leave_block(session: Session, failed: bool) -> None:
    if failed:
        session.rollback()
    else:
        keep_writes(session)


# A close would drop writes without an error, and the job would then complete without them.
class _StayingOpen:
    def close(self) -> None: ...

    def __exit__(self: Any, kind: object, *_: object) -> None:
        _leave_block(self, kind is not None)


class _StayingOpenAsync:
    run_sync: Any

    async def close(self) -> None: ...

    async def __aexit__(self, kind: object, *_: object) -> None:
        await self.run_sync(_leave_block, kind is not None)


@lru_cache(maxsize=64)
def _staying_open(base: type, asynchronous: bool) -> type:
    return type(base.__name__, (_StayingOpenAsync if asynchronous else _StayingOpen, base), {})
