"""Turning a database URL into the connection string that libpq takes.

Applications share their URL with other drivers, so it may be in the dialect of any of them.
"""

import os
import re
from urllib.parse import unquote, unquote_plus

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from stepwell.errors import ConfigError
from stepwell.queue.db import url_parameters
from stepwell.queue.db.url_parameters import Refused

_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "application_name": "stepwell",
}

# As in libpq, a password ends at the first "@" or "/", and so may hold a "?".
_URL = re.compile(
    r"(?P<jdbc>jdbc:)?(?P<scheme>[a-z][\w+-]*)://(?P<place>(?:[^@/]*@)?[^?]*)\??(?P<query>.*)",
    re.IGNORECASE | re.DOTALL,
)
# Those of libpq, of Django's URL readers, and of node-postgres, Tortoise and Ecto. SQLAlchemy adds
# a driver.
_SCHEME = re.compile(
    r"(postgres(ql)?|postgis|pgsql|psql|timescale(gis|db)?|pg|asyncpg|psycopg|ecto)(\+\w+)?",
    re.IGNORECASE,
)
_MALFORMED = (
    "write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
    "with characters such as @ / % & in the password percent-encoded"
)


def conninfo_of(url: str, what: str = "database") -> str:
    """Check a URL and add stepwell's defaults. Errors omit the URL, which may hold a password."""
    try:
        given = _read(_unquoted(url.strip()))
    except (Refused, psycopg.ProgrammingError, UnicodeError) as error:
        problem = str(error) if isinstance(error, Refused) else _MALFORMED
    else:
        return make_conninfo("", **{**_DEFAULTS, **given, "client_encoding": "utf8"})
    # Raised out here, since libpq's error quotes the URL and would be kept as this one's context.
    raise ConfigError(f"the {what} URL is not valid: {problem}")


def _unquoted(url: str) -> str:
    """Docker's --env-file, for one, keeps the quotes that other readers of the file remove."""
    return url[1:-1].strip() if len(url) > 2 and url[0] == url[-1] and url[0] in "'\"" else url


def _read(text: str) -> dict[str, str]:
    if "\0" in text:
        raise Refused(_MALFORMED)
    url = _URL.fullmatch(text)
    given = _read_url(url) if url else _read_keywords(text)
    ports = given.get("port", "")
    if not re.fullmatch(r"[0-9,]*", ports) or any(
        len(port) > 5 or int(port or 0) > 65535 for port in ports.split(",")
    ):
        raise Refused(_MALFORMED)
    url_parameters.check_values(given)
    # After a failover the first host may be a standby, which takes connections but no writes.
    several = "," in given.get("host", "") + given.get("hostaddr", "")
    if several and "PGTARGETSESSIONATTRS" not in os.environ:
        given.setdefault("target_session_attrs", "read-write")
    return given


def _read_url(url: re.Match[str]) -> dict[str, str]:
    if not _SCHEME.fullmatch(url["scheme"]):
        raise Refused(f'the scheme "{url["scheme"]}" is not one of PostgreSQL: {_MALFORMED}')
    place = _parsed("postgresql://" + url["place"])
    if "@" in place.get("host", "")[1:] + place.get("dbname", "") or re.search(
        r"%(?![0-9a-fA-F]{2})|%00", url["query"]
    ):
        raise Refused(_MALFORMED)
    pairs = []
    for pair in filter(None, url["query"].split("&")):
        name, _, value = pair.partition("=")
        # To libpq a "+" is itself. JDBC writes it for a space, and so does SQLAlchemy in options.
        decode = unquote_plus if url["jdbc"] or pair.startswith("options=-c+") else unquote
        pairs.append((unquote(name, errors="strict"), decode(value, errors="strict")))
    for position, (name, _) in enumerate(pairs):
        if not url_parameters.is_known(name):
            if any("@" in later + value for later, value in pairs[position:]):
                raise Refused(_MALFORMED)  # The "?" may be part of a password.
            raise _unknown(name, [earlier for earlier, _ in pairs[:position]])
    return {**place, **url_parameters.translate(pairs, jdbc=bool(url["jdbc"]))}


def _read_keywords(text: str) -> dict[str, str]:
    try:
        return _parsed(text)
    except psycopg.ProgrammingError as error:
        if found := re.search(r'invalid connection option "(\w+)"', str(error)):
            before = text[: text.rindex(found[1])]
            raise _unknown(found[1], re.findall(r"(\w+)\s*=", before)) from None
        raise


def _parsed(text: str) -> dict[str, str]:
    return {name: str(value) for name, value in conninfo_to_dict(text).items()}


def _unknown(name: str, before: list[str]) -> Refused:
    """What follows a password may be the rest of it, and so is named only by its place."""
    if not re.fullmatch(r"[\w.-]{1,64}", name):
        return Refused(_MALFORMED)
    if any(re.search("password|secret", earlier, re.IGNORECASE) for earlier in before):
        return Refused(
            f"stepwell cannot honour its parameter number {len(before) + 1}: remove it, or, if it "
            "is the rest of the password, percent-encode or quote the password"
        )
    return Refused(
        f'stepwell cannot honour its parameter "{name}": remove it, or give stepwell a URL of its '
        "own in STEPWELL_DATABASE_URL"
    )
