"""Browsers' sessions: a signed cookie, which is valid unless the database says that it was ended.

Signing in writes nothing, so it also works under a role that may only read.
"""

import secrets
import time
from typing import NamedTuple

from starlette.requests import Request

from stepwell.queue.db.statement import Statement, nothing, scalar
from stepwell.runtime.connections.database import Database
from stepwell.web.security.token import Token

SESSION_SECONDS = 12 * 3600


class _Session(NamedTuple):
    id: str
    expiry: int


class Sessions:
    def __init__(self, token: Token, database: Database) -> None:
        self._token = token
        self._database = database

    def begin(self) -> str:
        """Returns a cookie's value. It does not hold the token, and is void if that is changed."""
        return self._token.signed(f"{secrets.token_hex(16)}.{int(time.time()) + SESSION_SECONDS}")

    async def admit(self, request: Request) -> bool:
        """Whether the request has the cookie of a session that has neither expired nor ended."""
        if (session := self._session_of(request)) is None:
            return False
        query = "select not exists (select from {schema}.ended_sessions where id = %(id)s)"
        return bool(await self._database.run(Statement(query, session._asdict(), scalar)))

    async def end(self, request: Request) -> None:
        """Ends the request's session, for every process that serves this schema."""
        if (session := self._session_of(request)) is None:
            return
        # Rows outlast their cookies by a day, since a cookie expires by another machine's clock.
        query = """
            with pruned as (
                delete from {schema}.ended_sessions where expires_at < now() - interval '1 day'
            )
            insert into {schema}.ended_sessions (id, expires_at)
            values (%(id)s, to_timestamp(%(expiry)s)) on conflict do nothing
        """
        await self._database.run(Statement(query, session._asdict(), nothing))

    def _session_of(self, request: Request) -> _Session | None:
        if (text := self._token.verified(request.cookies.get(cookie_name(request), ""))) is None:
            return None
        session_id, _, expiry = text.partition(".")
        return _Session(session_id, int(expiry)) if int(expiry) > time.time() else None


def cookie_name(request: Request) -> str:
    """Names the cookie by port. A host's ports share cookies, so two dashboards would collide."""
    port = request.headers["host"].rpartition(":")[2]
    return f"stepwell_session_{port}" if port.isdecimal() else "stepwell_session"
