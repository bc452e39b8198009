"""The query parameters of other drivers' URLs, and what each becomes for libpq.

Names are compared in lower case and without underscores, so that JDBC's `connectTimeout` is libpq's
`connect_timeout`.
"""

import os
import re
from collections.abc import Collection, Mapping, Sequence

import psycopg


class Refused(Exception):
    """Says why a URL cannot be used. It never quotes a value."""


def _folded(name: str) -> str:
    return name.lower().replace("_", "")


def _names(*lines: str) -> set[str]:
    return {_folded(name) for line in lines for name in line.split()}


_KEYWORDS = {
    _folded(keyword): keyword
    for keyword in (option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults())
} | {
    "database": "dbname",
    "username": "user",
    "timeout": "connect_timeout",
    "logintimeout": "connect_timeout",
}

# These tune another driver's pool, statement cache or encoding. They say nothing of where to
# connect, as whom, or how safely.
_IGNORED = _names(
    # Prisma
    "pgbouncer connection_limit pool_timeout socket_timeout statement_cache_size",
    "max_connection_lifetime max_idle_connection_lifetime",
    # Supabase, and its integration with Vercel
    "supa workaround",
    # asyncpg, SQLAlchemy and psycopg
    "prepared_statement_cache_size max_cached_statement_lifetime max_cacheable_statement_size",
    "command_timeout min_size max_size async_fallback prepare_threshold pool_size max_overflow",
    "pool_recycle pool_pre_ping",
    # Django
    "conn_max_age conn_health_checks atomic_requests disable_server_side_cursors",
    "server_side_binding pool",
    # JDBC
    "preparedStatementCacheQueries preferQueryMode reWriteBatchedInserts stringtype tcpKeepAlive",
    "defaultRowFetchSize binaryTransfer assumeMinServerVersion loggerLevel autosave",
    "characterEncoding useUnicode hostRecheckSeconds",
    # node-postgres, Rails, Doctrine and pgx
    "uselibpqcompat query_timeout encoding reconnect prepared_statements checkout_timeout",
    "serverVersion charset pool_max_conns pool_min_conns default_query_exec_mode",
)
_SERVER_SETTINGS = {
    _folded(name): name
    for name in ("statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout")
} | {"timezone": "timezone", "searchpath": "search_path", "currentschema": "search_path"}
_TRANSLATED = _names(
    "ssl requiressl sslaccept sslfactory sslidentity", "schema targetServerType unix_sock"
)
_PRISMA = _names("sslaccept schema pgbouncer connection_limit pool_timeout")

_TLS_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
"""From the weakest to the strongest."""
_SWITCH = dict.fromkeys(("", "true", "1", "on", "yes"), True) | dict.fromkeys(
    ("false", "0", "off", "no"), False
)
_CHOICES = {
    "sslmode": _TLS_MODES,
    "channel_binding": ("disable", "prefer", "require"),
    "gssencmode": ("disable", "prefer", "require"),
    "sslnegotiation": ("postgres", "direct"),
    "load_balance_hosts": ("disable", "random"),
    "replication": ("false", "0", "off", "no"),
    "target_session_attrs": (
        *("any", "read-write", "primary"),
        *("read-only", "standby", "prefer-standby"),
    ),
}
_NUMBERS = re.compile(r"connect_timeout|tcp_user_timeout|keepalives.*")


def is_known(name: str) -> bool:
    tables = (_KEYWORDS, _IGNORED, _SERVER_SETTINGS, _TRANSLATED)
    return any(_folded(name) in table for table in tables)


def translate(pairs: Sequence[tuple[str, str]], *, jdbc: bool) -> dict[str, str]:
    """Return libpq's keywords for known parameters."""
    given = {_folded(name): value for name, value in pairs}
    keywords = {_KEYWORDS[name]: value for name, value in given.items() if name in _KEYWORDS}
    keywords |= _hosts([value for name, value in pairs if name == "host"], given)
    if options := " ".join(filter(None, [keywords.get("options"), *_settings(given)])):
        keywords["options"] = options
    if (balanced := _SWITCH.get(given.get("loadbalancehosts", "-"))) is not None:
        keywords["load_balance_hosts"] = "random" if balanced else "disable"
    if (wanted := given.get("targetservertype", "any")) != "any":
        _require_choice("targetServerType", wanted, ("any", "primary", "master", "preferPrimary"))
        keywords["target_session_attrs"] = "read-write"
    _add_tls(keywords, given, jdbc)
    return keywords


def check_values(keywords: Mapping[str, str]) -> None:
    """libpq checks values only as it connects, where a wrong one would look like an outage."""
    for name, value in keywords.items():
        if name in _CHOICES:
            _require_choice(name, value, _CHOICES[name])
        elif _NUMBERS.fullmatch(name) and not re.fullmatch(r"[0-9]+(\.[0-9]*)?", value):
            raise Refused(f'its parameter "{name}" must be a number')


def _require_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise Refused(f'its parameter "{name}" must be one of {", ".join(choices)}')


def _hosts(hosts: Sequence[str], given: Mapping[str, str]) -> dict[str, str]:
    """SQLAlchemy repeats `host=NAME:PORT`, and pg8000 names a socket's file, not its folder."""
    if "unixsock" in given:
        if not (found := re.fullmatch(r"(.+)/\.s\.PGSQL\.(\d+)", given["unixsock"])):
            raise Refused('its parameter "unix_sock" must be a path that ends in /.s.PGSQL.PORT')
        return {"host": found[1], "port": found[2]}
    split = [re.fullmatch(r"([^/:]+):(\d+)", host) for host in hosts]
    if not any(split):
        return {"host": ",".join(hosts)} if hosts else {}
    return {
        "host": ",".join(at[1] if at else host for at, host in zip(split, hosts, strict=True)),
        "port": ",".join(at[2] if at else given.get("port", "") for at in split),
    }


def _settings(given: Mapping[str, str]) -> list[str]:
    settings = {_SERVER_SETTINGS[name]: given[name] for name in given if name in _SERVER_SETTINGS}
    # Prisma's schema holds the application's tables, which a job's transaction must find. A pooler
    # would refuse the connection for it.
    if given.get("schema", "public") not in ("public", "") and given.get("pgbouncer") != "true":
        settings["search_path"] = '"' + given["schema"].replace('"', '""') + '"'
    return [
        f"-c {name}=" + re.sub(r"[\s\\]", r"\\\g<0>", value)
        for name, value in settings.items()
        if (name, value) != ("search_path", "public")
    ]


def _add_tls(keywords: dict[str, str], given: Mapping[str, str], jdbc: bool) -> None:
    """Set `sslmode` to the strongest mode that any parameter asks for."""
    if "sslidentity" in given:
        raise Refused(
            'its parameter "sslidentity" is a PKCS#12 file, which libpq cannot read: give the '
            "certificate and its key as sslcert and sslkey, and the authority's as sslrootcert"
        )
    if given.keys() & _PRISMA and "sslcert" in given and "sslkey" not in given:
        keywords.setdefault("sslrootcert", keywords.pop("sslcert"))  # That is what Prisma means.

    factory = given.get("sslfactory", "LibPQFactory").removeprefix("org.postgresql.ssl.")
    factories = ("LibPQFactory", "DefaultJavaSSLFactory", "NonValidatingFactory")
    _require_choice("sslfactory", factory, factories)
    accept = given.get("sslaccept", "accept_invalid_certs")
    _require_choice("sslaccept", accept, ("strict", "accept_invalid_certs"))

    # To libpq ssl=true means "require". JDBC verifies the server, unless it is told otherwise.
    verifies = jdbc and "sslmode" not in given and factory != "NonValidatingFactory"
    modes = [
        _tls_mode(name, given[name], "verify-full" if verifies else "require")
        for name in ("sslmode", "ssl", "requiressl")
        if name in given
    ]
    if accept == "strict" and modes != ["disable"]:
        modes.append("verify-full")
    if not modes and os.environ.get("PGSSLMODE") == "no-verify":
        modes.append("require")
    if modes:
        keywords["sslmode"] = max(modes, key=_TLS_MODES.index)
    trusts_system = accept == "strict" or factory == "DefaultJavaSSLFactory"
    if trusts_system and "verify-full" in modes and "PGSSLROOTCERT" not in os.environ:
        keywords.setdefault("sslrootcert", "system")


def _tls_mode(name: str, value: str, when_on: str) -> str:
    value = value.lower().replace("_", "-")
    if name != "sslmode" and value in _SWITCH:
        return when_on if _SWITCH[value] else "disable" if name == "ssl" else "prefer"
    if value == "no-verify":
        return "require"
    _require_choice(name, value, _TLS_MODES)
    return value
