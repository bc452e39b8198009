"""`stepwell conversations` and its subcommands."""

from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from stepwell.cli import bulk_change, reports, strict_json
from stepwell.cli.failures import NothingChanged
from stepwell.cli.option_sets import (
    AppFlags,
    JsonOption,
    OwnerOption,
    PartitionOption,
    with_option_sets,
)
from stepwell.cli.views import conversations as conversation_views
from stepwell.cli.views import terminal
from stepwell.errors import InvalidInput, NotFound
from stepwell.queue.admin.filter_words import described
from stepwell.runtime.app import core_of
from stepwell.runtime.wording import counted

if TYPE_CHECKING:
    from stepwell.agents import ConversationInfo, Conversations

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
    partition: PartitionOption = None,
    owner: OwnerOption = None,
    state: Annotated[
        str | None,
        typer.Option(
            "--state",
            metavar="NAME",
            help="Whose last run is running, completed, failed or cancelled.",
        ),
    ] = None,
    any_failed: Annotated[
        bool | None, typer.Option("--any-failed/--none-failed", help="Whether a run has failed.")
    ] = None,
    search: Annotated[
        str | None, typer.Option(metavar="WORDS", help="With all of these in its messages.")
    ] = None,
    limit: LimitOption = 50,
    before: Annotated[str | None, typer.Option(metavar="CURSOR", help="The next page.")] = None,
    as_json: JsonOption = False,
    app_flags: AppFlags,
) -> None:
    """List the newest conversations."""
    client = _client(app_flags)
    found: list[ConversationInfo] = []
    while True:  # A search may give a short page before its end.
        page = client.list_sync(
            agent=agent,
            partition=partition,
            owner=owner,
            state=cast(Any, state),
            any_failed=any_failed,
            search=search,
            limit=limit - len(found),
            before=before,
        )
        found += page
        if (before := page.next_cursor) is None or len(found) == limit:
            break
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
    from stepwell.agents import Conversations
    from stepwell.agents.runs.explain_wait import waits_of

    app = app_flags.app()
    if as_json:
        terminal.out_json(Conversations(app).export_sync(conversation_id, whole=True))
        return
    whole = Conversations(app).get_sync(conversation_id, whole=True)
    active = next((run.id for run in whole.runs if run.state == "running"), None)
    waits = None if active is None else core_of(app).database.run_sync(waits_of(active))
    conversation_views.print_transcript(whole, [str(wait) for wait in waits or ()])


@conversations.command()
@with_option_sets
def export(*, ids: Ids, app_flags: AppFlags) -> None:
    """Print each conversation, without withheld text, as one line of JSON."""
    client = _client(app_flags)
    for conversation_id in ids:
        terminal.out_json(client.export_sync(conversation_id))


@conversations.command()
@with_option_sets
def delete(
    *,
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    partition: Annotated[
        str | None, typer.Option(metavar="NAME", help="All of this tenant's, in place of ids.")
    ] = None,
    owner: Annotated[
        str | None, typer.Option(metavar="NAME", help="All of this person's, in place of ids.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    app_flags: AppFlags,
) -> None:
    """Cancel their runs, and remove them for good."""
    if bool(ids) == (partition is not None or owner is not None):
        raise InvalidInput("say which to delete: give either ids, or --partition, --owner or both")
    client, named = _client(app_flags), dict.fromkeys(ids or ())
    if not named:
        _delete_all(client, partition, owner, ask=not yes and bulk_change.can_ask())
        return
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
    partition: PartitionOption = None,
    owner: OwnerOption = None,
    limit: LimitOption = 100,
    as_json: JsonOption = False,
    app_flags: AppFlags,
) -> None:
    """List the oldest tool calls that wait for approval."""
    pending = _client(app_flags).approvals_sync(
        agent=agent, partition=partition, owner=owner, limit=limit
    )
    reports.listing(
        pending,
        conversation_views.print_approvals,
        as_json,
        if_none="no call waits for approval",
        limit=limit,
    )


@conversations.command()
@with_option_sets
def approve(
    *,
    approval_id: Id,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="Arguments to lay over the model's.")
    ] = None,
    by: ByOption = None,
    app_flags: AppFlags,
) -> None:
    """Let a waiting call run."""
    changes = None if arguments is None else strict_json.object_argument("--arguments", arguments)
    _report("approved", _client(app_flags).approve_sync(approval_id, arguments=changes, by=by))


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


def _delete_all(
    client: "Conversations", partition: str | None, owner: str | None, ask: bool
) -> None:
    flags = {"partition": partition, "owner": owner}
    given: dict[str, Any] = {key: name for key, name in flags.items() if name is not None}
    if ask:
        bulk_change.confirm(f"delete every conversation with {described(given)}?")
    if not (deleted := client.delete_many_sync(**given)):
        raise NothingChanged("nothing was deleted: no conversations match")
    terminal.out(f"deleted {counted(deleted, 'conversation')}")


def _report(done: str, became: str) -> None:
    if became != "applied":
        raise NothingChanged(f"nothing was {done}: the approval is {became.replace('_', ' ')}")
    terminal.out(done)
