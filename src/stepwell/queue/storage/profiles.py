"""Named sets of autovacuum settings for the churning tables."""

import re

from stepwell.queue import checks
from stepwell.queue.db.migration import bundled
from stepwell.queue.db.statement import Schema

_EAGER = {
    "autovacuum_vacuum_scale_factor": "0",
    "autovacuum_vacuum_threshold": "100",
    "autovacuum_vacuum_cost_delay": "0",
    "vacuum_truncate": "false",
}
PROFILES: dict[str, dict[str, str]] = {
    "eager": _EAGER,
    "gentle": _EAGER
    | {
        "autovacuum_vacuum_scale_factor": "0.05",
        "autovacuum_vacuum_threshold": "5000",
        "autovacuum_vacuum_cost_delay": "2",
    },
    "server": {},
}


def churning_tables() -> list[str]:
    """Return the names of the tables with a high turnover of rows.

    The names are read from the migrations' text, so that a script can be written with no database.
    """
    migrations = "\n".join(step.sql for step in bundled())
    inserts = re.findall(r"^insert into churning_tables (.*?);", migrations, re.M | re.S)
    return re.findall(r"'(\w+)'", " ".join(inserts))


def script(schema: Schema, profile: str) -> str:
    """Return the SQL that applies a profile. The script's locks block no job.

    Any setting that the profile leaves out goes back to the server's value.
    """
    chosen = PROFILES[checks.one_of("profile", profile, PROFILES)]
    unset = [name for name in ("autovacuum_enabled", *_EAGER) if name not in chosen]
    actions = [_clause("reset", unset)]
    if chosen:
        actions.append(_clause("set", [f"{name} = {value}" for name, value in chosen.items()]))
    return "\n\n".join(
        f"alter table {schema.quoted}.{table} {', '.join(actions)};" for table in churning_tables()
    )


def _clause(verb: str, options: list[str]) -> str:
    lines = ",\n".join(f"    {option}, toast.{option}" for option in options)
    return f"{verb} (\n{lines}\n)"
