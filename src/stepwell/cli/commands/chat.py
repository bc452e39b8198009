"""`stepwell chat`."""

import asyncio
import json
import os
from typing import Annotated, Any

import typer

from stepwell.cli.agent_target import load_agent
from stepwell.cli.database import DatabaseFlags, SchemaOption, UrlOption
from stepwell.cli.failures import FAILED
from stepwell.errors import InvalidInput
from stepwell.telemetry.export import exporting


def chat(
    target: Annotated[str, typer.Argument(metavar="MODULE:AGENT", help="Such as shop:support.")],
    text: Annotated[
        str | None,
        typer.Argument(metavar="[TEXT]", help="One message. Without it, each line of input is."),
    ] = None,
    conversation: Annotated[
        str | None, typer.Option("--conversation", metavar="ID", help="Continue this one.")
    ] = None,
    context: Annotated[
        str | None, typer.Option("--context", metavar="JSON", help="The conversation's context.")
    ] = None,
    partition: Annotated[
        str | None, typer.Option(metavar="NAME", help="The conversation's tenant.")
    ] = None,
    owner: Annotated[
        str | None, typer.Option(metavar="NAME", help="The person whose conversation it is.")
    ] = None,
    no_node: Annotated[
        bool, typer.Option("--no-node", help="Leave the jobs to workers that run elsewhere.")
    ] = False,
    stream: Annotated[
        bool | None, typer.Option(help="Print text as it comes; by default only to a terminal.")
    ] = None,
    url: UrlOption = None,
    schema: SchemaOption = None,
) -> None:
    """Talk to an agent.

    Answers go to stdout, and tool calls and approvals to stderr. Ctrl-C cancels the run.
    """
    from stepwell.cli.chat.dialogue import Dialogue

    if text is not None and not text.strip():
        raise InvalidInput("TEXT is empty: write a message, or leave it out to be prompted")
    parsed = _parse(context)
    agent = load_agent(target, DatabaseFlags(url, schema))
    streams = os.isatty(1) if stream is None else stream
    dialogue = Dialogue(agent, conversation, parsed, partition, owner, streams)
    with exporting():
        answered = asyncio.run(dialogue.hold(text, node=not no_node))
    if not answered:
        raise typer.Exit(FAILED)


def _parse(context: str | None) -> Any:
    try:
        return None if context is None else json.loads(context)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"--context is not JSON: {error}") from None
