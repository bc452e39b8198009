"""The list of commands, and the entry point."""

import gc
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from stepwell.cli.commands.chat import chat
from stepwell.cli.commands.control.caps import caps
from stepwell.cli.commands.control.conversations import conversations
from stepwell.cli.commands.control.jobs import jobs
from stepwell.cli.commands.control.queues import queues
from stepwell.cli.commands.control.schedules import schedules
from stepwell.cli.commands.control.sequences import sequences
from stepwell.cli.commands.control.workflows import workflows
from stepwell.cli.commands.demo import demo
from stepwell.cli.commands.doctor import doctor
from stepwell.cli.commands.enqueue import enqueue
from stepwell.cli.commands.keys import keys
from stepwell.cli.commands.migrate import migrate
from stepwell.cli.commands.try_on import try_on
from stepwell.cli.commands.usage import usage
from stepwell.cli.commands.vacuum import vacuum
from stepwell.cli.commands.web import web
from stepwell.cli.commands.worker import worker
from stepwell.cli.failures import reporting
from stepwell.cli.views import terminal
from stepwell.cli.word_order import HELP_OPTIONS, commands_first

program = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": HELP_OPTIONS},
)
for command in (demo, worker, web, migrate, chat, enqueue, doctor):
    program.command()(command)
program.command("try")(try_on)
for subcommands in (
    jobs,
    queues,
    schedules,
    workflows,
    sequences,
    conversations,
    usage,
    caps,
    keys,
    vacuum,
):
    program.add_typer(subcommands)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        terminal.out(f"stepwell {version('stepwell')}")
        raise typer.Exit


@program.callback()
def stepwell(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A PostgreSQL job queue, and on it a runtime for LLM agents."""


def main(
    arguments: Sequence[str] | None = None, *, app: str | None = None, name: str = "stepwell"
) -> None:
    """Run the `stepwell` command, which may end by raising `SystemExit`.

    Args:
        arguments: The words after the command's name; by default those of this process.
        app: The MODULE:APP of every command that is given none.
        name: What the help calls the command.
    """
    if arguments is None:
        # The process is ours. Searching its modules for garbage would take a fifth of a short
        # command's time, most of that at the exit.
        gc.freeze()
    # Calling `program` itself would let typer report errors, in its own way.
    group = typer.main.get_command(program)
    if app is not None:
        _default_to(app, group)
    words = commands_first(group, sys.argv[1:] if arguments is None else arguments)
    with reporting(), group.make_context(name, words or ["--help"]) as context:
        group.invoke(context)


def _default_to(app: str, command: Any) -> None:
    for parameter in command.params:
        if "MODULE:APP" in (parameter.metavar or ""):
            parameter.default, parameter.required, parameter.metavar = app, False, "MODULE:APP"
            parameter.help, parameter.show_default = "By default the project's app.", False
    for below in getattr(command, "commands", {}).values():
        _default_to(app, below)
