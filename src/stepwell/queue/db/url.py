"""Turning a database URL into the connection string that libpq takes."""

import re

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from stepwell.errors import ConfigError

_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "application_name": "stepwell",
}


def conninfo_of(url: str, what: str = "database") -> str:
    """Check a URL and add stepwell's defaults. Errors omit the URL, which may hold a password."""
    # SQLAlchemy's URLs name a driver, and applications share DATABASE_URL with it.
    url = re.sub(r"^postgres(ql)?\+\w+://", "postgresql://", url.strip())
    try:
        given = conninfo_to_dict(url)
    except (psycopg.ProgrammingError, UnicodeError):
        given = None
    if (
        given is None
        or "\0" in url
        or "@" in str(given.get("host", ""))[1:]
        or ("://" in url and "@" in str(given.get("dbname", "")))
        or not re.fullmatch(r"[\d,]*", str(given.get("port", "")))
        or not re.fullmatch(r"[\d.]+", str(given.get("connect_timeout", 0)))
    ):
        raise ConfigError(
            f"the {what} URL is not valid: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with characters such as @ / % in the password percent-encoded"
        )
    return make_conninfo("", **{**_DEFAULTS, **given, "client_encoding": "utf8"})
