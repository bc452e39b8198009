"""The statements that read the database's clock, and recover from its having been ahead."""

from datetime import datetime

from stepwell.queue.db.statement import Statement, scalar


def read() -> Statement[datetime]:
    return Statement("select clock_timestamp()", {}, scalar)


def retime_jobs(limit: int, notify: bool) -> Statement[int]:
    return Statement(
        "select {schema}.retime_jobs(%(n)s, %(notify)s)", {"n": limit, "notify": notify}, scalar
    )


def retime_waits(limit: int, notify: bool) -> Statement[int]:
    return Statement(
        "select {schema}.retime_waits(%(n)s, %(notify)s)", {"n": limit, "notify": notify}, scalar
    )


def retime_expiries(limit: int) -> Statement[int]:
    return Statement("select {schema}.retime_expiries(%(n)s)", {"n": limit}, scalar)
