"""`manage.py stepwell`: the `stepwell` command, on the project's app."""

import argparse
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from stepwell.cli import main

_APP = "stepwell.django.entry:app"
# Scripts pass these to every command. `manage.py` has applied the first two, and the rest are idle.
_WITH_A_VALUE = ("--settings", "--pythonpath", "--verbosity", "-v")
_IN_ONE_WORD = re.compile(
    r"--(settings|pythonpath|verbosity)=.*|-v=?[0-3]|--(traceback|skip-checks|(no|force)-color)"
)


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
        parser.add_argument("--skip-checks", action="store_true")
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def handle(self, *words: str, **options: Any) -> None:
        """Only `call_command` comes this way."""
        out, err = options.get("stdout") or sys.stdout, options.get("stderr") or sys.stderr
        try:
            with redirect_stdout(out), redirect_stderr(err):
                main(_without_djangos_options(words), app=_APP, name="manage.py stepwell")
        except SystemExit as end:
            if end.code:
                message = f"stepwell exited with status {end.code}"
                raise CommandError(message, returncode=end.code) from end.__context__


def _without_djangos_options(words: Sequence[str]) -> list[str]:
    kept: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--":
            kept += [word, *rest]
        elif word in _WITH_A_VALUE:
            next(rest, None)
        elif not _IN_ONE_WORD.fullmatch(word):
            kept.append(word)
    return kept
