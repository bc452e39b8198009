"""`stepwell keys` and its subcommands."""

from collections.abc import Sequence

import typer

from stepwell.cli import reports
from stepwell.cli.option_sets import AppFlags, JsonOption, with_option_sets
from stepwell.cli.views import layout, terminal
from stepwell.queue.encryption.keyring import new_key
from stepwell.runtime.client.encryption import KeyUse
from stepwell.runtime.wording import counted

keys = typer.Typer(name="keys", rich_markup_mode=None, help="Make and retire encryption keys.")


@keys.command()
def new() -> None:
    """Print a new key. It is stored nowhere."""
    terminal.out(new_key())


@keys.command()
@with_option_sets
def status(*, as_json: JsonOption = False, app_flags: AppFlags) -> None:
    """Count the jobs, signals and schedules that need each key."""
    usage = app_flags.app().encryption.usage_sync()
    _report(usage, as_json)


@keys.command()
@with_option_sets
def reencrypt(*, app_flags: AppFlags) -> None:
    """Put every stored value under the first key. Nodes may go on running."""
    encryption = app_flags.app().encryption
    terminal.out(f"re-encrypted {counted(encryption.reencrypt_sync(), 'row')}")
    _report(encryption.usage_sync(), as_json=False)


def _report(usage: Sequence[KeyUse], as_json: bool) -> None:
    reports.listing(usage, _print_table, as_json, if_none="no key is set, and nothing is encrypted")


def _print_table(usage: Sequence[KeyUse]) -> None:
    counts = ["LIVE", "ENDED", "SIGNALS", "SCHEDULES"]
    rows = [[key.id, *(f"{count:,}" for count in _counts(key)), _standing(key)] for key in usage]
    layout.print_table(["KEY", *counts, "STATUS"], rows, right=counts, elastic=["STATUS"])


def _counts(key: KeyUse) -> list[int]:
    return [key.live, key.ended, key.signals, key.schedules]


def _standing(key: KeyUse) -> str:
    if key.position is None:
        return "missing here"
    if key.position == 1:
        return "key 1: encrypts"
    is_needed = any(_counts(key))
    return f"key {key.position}: {'still needed' if is_needed else 'unused'}"
