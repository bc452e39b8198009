"""Keeping a session's `after_commit` listeners back until the job's transaction has committed."""

from copy import copy
from typing import Any

from sqlalchemy import event
from sqlalchemy.orm import Session


class CommitListeners:
    """Takes their place in the session, and passes anything but a call on to them.

    Listeners often gather work in a collection in `session.info`, do it after a commit and clear it
    after a rollback. A rollback must then not clear what an earlier savepoint has kept.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        events: Any = session.dispatch
        self._events, self._listeners = events, events.after_commit.for_modify(events)
        events.after_commit = self
        self._kept: dict[Any, Any] = {}
        event.listen(session, "after_soft_rollback", self._restore)

    def __call__(self, session: Session) -> None:
        """The session has only released a savepoint."""
        if self._listeners:
            gathered = (each for each in session.info.items() if type(each[1]) in (list, set, dict))
            self._kept = {key: copy(value) for key, value in gathered}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._listeners, name)

    def tell_end(self, *, committed: bool) -> None:
        (self._listeners if committed else self._events.after_rollback)(self._session)

    def _restore(self, session: Session, _: object) -> None:
        for key, value in self._kept.items():
            if not session.info.get(key):
                session.info[key] = copy(value)
