"""The statements that read the database's clock, and recover from its having been ahead."""

from datetime import datetime

from stepwell.queue.db.statement import Statement, scalar


def read() -> Statement[datetime]:
    return Statement("select clock_timestamp()", {}, scalar)


def retime_jobs(trusted: datetime, limit: int, notify: bool) -> Statement[int]:
    return _retime("retime_jobs(%(n)s, %(notify)s)", trusted, n=limit, notify=notify)


def retime_waits(trusted: datetime, limit: int, notify: bool) -> Statement[int]:
    return _retime("retime_waits(%(n)s, %(notify)s)", trusted, n=limit, notify=notify)


def retime_expiries(trusted: datetime, limit: int) -> Statement[int]:
    return _retime("retime_expiries(%(n)s)", trusted, n=limit)


def _retime(call: str, trusted: datetime, **params: object) -> Statement[int]:
    """Moves nothing if the clock has stepped back since the `trusted` reading."""
    sql = f"select case when clock_timestamp() >= %(trusted)s then {{schema}}.{call} else 0 end"
    return Statement(sql, {"trusted": trusted, **params}, scalar)
