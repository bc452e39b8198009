"""`manage.py stepwell`: the `stepwell` command, on the project's app."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from stepwell.cli import main

_APP = "stepwell.django.entry:app"
# `manage.py` has applied these before it loads a command.
_DJANGOS_OPTIONS = ("--settings", "--pythonpath")


class Command(BaseCommand):
    help = "Runs stepwell's workers, and its other commands."
    requires_system_checks = ()

    def run_from_argv(self, argv: list[str]) -> None:
        """Django's parser is passed over, since it would take `--help` for itself."""
        main(_without_djangos_options(argv[2:]), app=_APP, name=f"{Path(argv[0]).name} stepwell")

    def print_help(self, prog_name: str, subcommand: str) -> None:
        with suppress(SystemExit):
            self.run_from_argv([prog_name, subcommand, "--help"])

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def handle(self, *words: str, **options: Any) -> None:
        """Only `call_command` comes this way."""
        out, err = options.get("stdout") or sys.stdout, options.get("stderr") or sys.stderr
        try:
            with redirect_stdout(out), redirect_stderr(err):
                main(words, app=_APP, name="manage.py stepwell")
        except SystemExit as end:
            if end.code:
                message = f"stepwell exited with status {end.code}"
                raise CommandError(message, returncode=end.code) from end.__context__


def _without_djangos_options(words: Sequence[str]) -> list[str]:
    kept, rest = [], iter(words)
    for word in rest:
        if word in _DJANGOS_OPTIONS:
            next(rest, None)
        elif word.partition("=")[0] not in _DJANGOS_OPTIONS:
            kept.append(word)
    return kept
