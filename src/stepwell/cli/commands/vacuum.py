"""`stepwell vacuum` and its subcommands."""

import asyncio
from typing import Annotated

import typer

from stepwell.cli.database import DatabaseFlags, require_database
from stepwell.cli.option_sets import AppFlags, JsonOption, with_option_sets
from stepwell.cli.views import layout, terminal
from stepwell.queue.db import connection
from stepwell.queue.storage import horizon, profiles, server, tables
from stepwell.runtime.app import App, core_of
from stepwell.runtime.doctor.vacuuming import describe
from stepwell.runtime.wording import rough

vacuum = typer.Typer(name="vacuum", rich_markup_mode=None, help="Show or tune vacuuming.")

_NUMBERS = ["SIZE", "INDEXES", "LIVE", "DEAD", "VACUUMED"]
_HOLDERS_SHOWN = 5


@vacuum.command()
@with_option_sets
def status(*, as_json: JsonOption = False, app_flags: AppFlags) -> None:
    """Show each table's size, dead rows and settings, and what holds vacuum back."""
    database = core_of(app_flags.app()).database
    found = database.run_sync(tables.read(database.schema))
    settings_off = database.run_sync(server.settings_off())
    holders = database.run_sync(horizon.read()).holders
    if as_json:
        terminal.out_json({"autovacuum": not settings_off, "tables": found, "holders": holders})
        return
    rows = [_row(table, not settings_off) for table in found]
    titles = ["TABLE", *_NUMBERS, "AUTOVACUUM AT", "DELAY", "TRUNCATE"]
    layout.print_table(titles, rows, right=_NUMBERS, elastic=["TABLE"])
    terminal.out("\nThe horizon is held by:" if holders else "\nNothing holds the horizon back.")
    for holder in holders[:_HOLDERS_SHOWN]:
        terminal.out(f"  {terminal.one_line(describe(holder))}")
    if holders[_HOLDERS_SHOWN:]:
        terminal.out(f"  and {len(holders) - _HOLDERS_SHOWN:,} more, none older")


@vacuum.command()
@with_option_sets
def tune(
    *,
    profile: Annotated[str, typer.Argument(metavar="PROFILE", help=", ".join(profiles.PROFILES))],
    sql: Annotated[
        bool, typer.Option("--sql", help="Print the SQL and apply nothing. Needs no database.")
    ] = False,
    app_flags: AppFlags,
) -> None:
    """Give the tables whose rows come and go a profile of autovacuum settings."""
    app = DatabaseFlags(app_flags.url, app_flags.schema).app(app_flags.target)
    script = profiles.script(core_of(app).database.schema, profile)
    if sql:
        terminal.out(script)
        return
    require_database(app)
    asyncio.run(_apply(app, script))
    terminal.out(f'applied "{profile}" to {", ".join(profiles.churning_tables())}')


async def _apply(app: App, script: str) -> None:
    async with await connection.connect(await core_of(app).database.checked()) as conn:
        with connection.Deadline(conn, 2 * connection.DEADLINE):
            async with conn.transaction():
                await conn.execute("set local lock_timeout = '20s'")
                await conn.execute(script.encode())


def _row(table: tables.Table, autovacuum: bool) -> list[str]:
    settings, since = table.settings, table.seconds_since_vacuum
    share = float(settings["autovacuum_vacuum_scale_factor"])
    trigger = f"{settings['autovacuum_vacuum_threshold']} + {100 * share:g}%"
    return [
        table.name,
        _size(table.table_bytes),
        _size(table.index_bytes),
        f"{table.live_rows:,}",
        f"{table.dead_rows:,}",
        "never" if since is None else f"{rough(since)} ago",
        trigger if autovacuum and table.allows_autovacuum else "off",
        f"{settings['autovacuum_vacuum_cost_delay']}ms",
        settings["vacuum_truncate"],
    ]


def _size(size: int) -> str:
    units = {"GB": 2**30, "MB": 2**20, "kB": 2**10}
    unit = next((unit for unit, each in units.items() if size >= 10 * each), "kB")
    return f"{size // units[unit]:,} {unit}"
