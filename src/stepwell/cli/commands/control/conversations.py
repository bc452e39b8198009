"""`stepwell conversations` and its subcommands."""

from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli import reports
from stepwell.cli.failures import NothingChanged
from stepwell.cli.option_sets import AppFlags, JsonOption, with_option_sets
from stepwell.cli.views import conversations as conversation_views
from stepwell.cli.views import terminal
from stepwell.errors import NotFound
from stepwell.runtime.wording import counted

if TYPE_CHECKING:
    from stepwell.agents import Conversations

conversations = typer.Typer(
    name="conversations",
    rich_markup_mode=None,
    help="List, show, export or delete agents' conversations, and decide approvals.\n\n"
    "With no command, it lists them.",
)

Id = Annotated[str, typer.Argument(metavar="ID")]
Ids = Annotated[list[str], typer.Argument(metavar="ID...")]
AgentOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's.")]
LimitOption = Annotated[int, typer.Option(metavar="N", help="How many.")]
ByOption = Annotated[str | None, typer.Option(metavar="NAME", help="Who decided.")]


@conversations.command("list")
@with_option_sets
def list_conversations(
    *,
    agent: AgentOption = None,
    limit: LimitOption = 50,
    before: Annotated[str | None, typer.Option(metavar="CURSOR", help="The next page.")] = None,
    as_json: JsonOption = False,
    app_flags: AppFlags,
) -> None:
    """List the newest conversations."""
    found = _client(app_flags).list_sync(agent=agent, limit=limit, before=before)
    if as_json:
        terminal.out_json([{**asdict(each), "cursor": each.cursor} for each in found])
        return
    reports.listing(
        found,
        conversation_views.print_table,
        as_json,
        if_none="no conversations match",
        limit=limit,
        if_full=lambda last: f"for older conversations, use --before {last.cursor}",
    )


@conversations.command()
@with_option_sets
def show(*, conversation_id: Id, as_json: JsonOption = False, app_flags: AppFlags) -> None:
    """Show one whole transcript, with its errors and how each run ended."""
    client = _client(app_flags)
    if as_json:
        terminal.out_json(client.export_sync(conversation_id, whole=True))
    else:
        conversation_views.print_transcript(client.get_sync(conversation_id, whole=True))


@conversations.command()
@with_option_sets
def export(*, ids: Ids, app_flags: AppFlags) -> None:
    """Print each conversation, without withheld text, as one line of JSON."""
    client = _client(app_flags)
    for conversation_id in ids:
        terminal.out_json(client.export_sync(conversation_id))


@conversations.command()
@with_option_sets
def delete(*, ids: Ids, app_flags: AppFlags) -> None:
    """Cancel their runs, and remove them for good."""
    client, named = _client(app_flags), dict.fromkeys(ids)
    for conversation_id in named:  # A mistyped id stops the command before it changes anything.
        client.get_sync(conversation_id)
    for conversation_id in named:
        with suppress(NotFound):  # A sub-agent's conversation is deleted with its parent's.
            client.delete_sync(conversation_id)
    terminal.out(f"deleted {counted(len(named), 'conversation')}")


@conversations.command()
@with_option_sets
def cancel(*, conversation_id: Id, app_flags: AppFlags) -> None:
    """Cancel its active and queued runs."""
    if not (cancelled := _client(app_flags).cancel_sync(conversation_id)):
        raise NothingChanged("nothing was cancelled: all of its runs have ended")
    terminal.out(f"cancelled {counted(cancelled, 'run')}")


@conversations.command()
@with_option_sets
def approvals(
    *,
    agent: AgentOption = None,
    limit: LimitOption = 100,
    as_json: JsonOption = False,
    app_flags: AppFlags,
) -> None:
    """List the oldest tool calls that wait for approval."""
    pending = _client(app_flags).approvals_sync(agent=agent, limit=limit)
    reports.listing(
        pending,
        conversation_views.print_approvals,
        as_json,
        if_none="no call waits for approval",
        limit=limit,
    )


@conversations.command()
@with_option_sets
def approve(*, approval_id: Id, by: ByOption = None, app_flags: AppFlags) -> None:
    """Let a waiting call run."""
    _report("approved", _client(app_flags).approve_sync(approval_id, by=by))


@conversations.command()
@with_option_sets
def deny(
    *,
    approval_id: Id,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="For the model.")] = None,
    by: ByOption = None,
    app_flags: AppFlags,
) -> None:
    """Refuse a waiting call."""
    _report("denied", _client(app_flags).deny_sync(approval_id, reason=reason, by=by))


def _client(app_flags: AppFlags) -> "Conversations":
    from stepwell.agents import Conversations  # Imported late, so that other commands start sooner.

    return Conversations(app_flags.app())


def _report(done: str, became: str) -> None:
    if became != "applied":
        raise NothingChanged(f"nothing was {done}: the approval is {became.replace('_', ' ')}")
    terminal.out(done)
