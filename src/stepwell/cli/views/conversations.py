"""How conversations look: many in a table, or one as a transcript."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from stepwell.cli.views import layout, terminal
from stepwell.cli.views.layout import Cell
from stepwell.runtime.shares import rounded_parts
from stepwell.runtime.wording import counted, relative

if TYPE_CHECKING:
    from stepwell.agents import Approval, Conversation, ConversationInfo, Message, RunInfo, StepInfo

_LONGEST_RESULT = 2000
_LABEL_WIDTH = 11
_WHOSE = ("partition", "owner")
_STYLES = {"running": "cyan", "completed": "green", "cancelled": "dim", "failed": "red"}


def print_table(conversations: Sequence[ConversationInfo]) -> None:
    used = [key for key in _WHOSE if any(getattr(each, key) for each in conversations)]
    layout.print_table(
        ["ID", "AGENT", *map(str.upper, used), "STATE", "RUNS", "TOKENS", "WHEN", "FIRST MESSAGE"],
        (_row(each, used) for each in conversations),
        right=["RUNS", "TOKENS"],
        elastic=["AGENT", *map(str.upper, used), "FIRST MESSAGE"],
    )


def print_approvals(approvals: Sequence[Approval]) -> None:
    for each in approvals:
        whom = " the user" if each.approver == "user" else ""
        whose = "".join(f", {key} {name}" for key in _WHOSE if (name := getattr(each, key)))
        terminal.out(f"{each.id}  {each.agent}{whose}, asked{whom} {relative(each.created_at)}")
        terminal.out(f"  {call_text(each.tool, each.arguments)}")
        if each.details is not None:
            terminal.out(f"  {details_text(each)}")


def print_transcript(conversation: Conversation, waits: Sequence[str]) -> None:
    """`waits` say what the active run is waiting for."""
    layout.print_rows(_transcript(conversation, waits))


def _row(info: ConversationInfo, whose: Sequence[str]) -> list[Cell | str]:
    state = Cell(info.state, _STYLES.get(info.state, ""))
    return [
        info.id,
        info.agent,
        *(getattr(info, key) or "-" for key in whose),
        Cell("approval", "yellow") if info.pending_approvals else state,
        str(info.runs),
        f"{info.usage.total_tokens:,}",
        relative(info.updated_at),
        info.title,
    ]


def _transcript(conversation: Conversation, waits: Sequence[str]) -> Iterator[list[Cell]]:
    yield [Cell(conversation.id, "bold"), Cell(f" with {conversation.agent}")]
    for key in _WHOSE:
        if name := getattr(conversation, key):
            yield from _labelled(key, name)
    for run in conversation.runs:
        yield []
        if run.queued_message:
            yield from _message(run.queued_message)
            yield from _labelled("", "[queued]" if run.state == "queued" else "[dropped]", "dim")
        for entry in conversation.entries:
            if entry.run_id == run.id:
                yield from _message(entry.message)
                if entry.withheld:
                    yield from _labelled("", "[withheld from readers]", "dim")
                elif entry.refused:
                    yield from _labelled("", "[refused: hidden from the model]", "dim")
        costs = rounded_parts([step.dollars for step in run.steps], 6)
        for exact, cost in zip(run.steps, costs, strict=True):
            step = replace(exact, dollars=cost)
            if step.kind in ("model", "child") or step.dollars is not None:
                yield from _labelled(step.kind, _step(step), "red" if step.is_error else "dim")
            if step.error:
                yield from _labelled("error", f"{step.name}: {step.error}", "red")
        yield from _labelled("run", _ending(run), _STYLES.get(run.state, ""))
        for wait in waits if run.state == "running" else ():
            yield from _labelled("", wait, "yellow")
    for each in conversation.approvals:
        if each.state == "pending":
            yield from _labelled("approval", f"{each.id} {call_text(each.tool, each.arguments)}")
            if each.details is not None:
                yield from _labelled("", details_text(each))
        elif each.edited_arguments is not None:
            asked = call_text(each.tool, each.arguments)
            edited = call_text(each.tool, each.edited_arguments)
            yield from _labelled("edit", f"{each.by or 'the approver'} changed {asked} to {edited}")


def _message(message: Message) -> Iterator[list[Cell]]:
    text = message.text
    if message.role == "tool" and len(text) > _LONGEST_RESULT:
        text = f"{text[:_LONGEST_RESULT]}... ({len(text):,} characters)"
    if text or not message.tool_calls:
        yield from _labelled(message.role, f"{text} [cut short]" if message.partial else text)
    for file in message.attachments:
        yield from _labelled("file", f"{file.url or file.filename} ({file.media_type})", "dim")
    for call in message.tool_calls:
        yield from _labelled("call", call_text(call.name, call.arguments), "dim")


def _step(step: StepInfo) -> str:
    facts = [step.state, step.tokens and _tokens(*step.tokens), _cost(step)]
    known = ", ".join(fact for fact in facts if fact)
    whom = f" asked {step.model}" if step.model else f" {step.child}" if step.child else ""
    return f"{step.name}{whom}" + (known and f" ({known})")


def _tokens(asked: int, answered: int) -> str:
    return f"{asked:,} tokens in, {answered:,} out"


def _cost(of: RunInfo | StepInfo) -> str:
    if of.dollars is None:
        return ""
    return f"${of.dollars:.6f}" + (" as an estimate" if of.is_estimate else "")


def _ending(run: RunInfo) -> str:
    tokens = _tokens(run.usage.input_tokens, run.usage.output_tokens)
    totals = ", ".join(filter(None, [counted(run.turns, "turn"), tokens, _cost(run)]))
    cause = f": {run.detail or run.reason}" if run.state == "failed" else ""
    return f"{run.state}{cause} ({totals})"


def _labelled(label: str, text: str, style: str = "") -> Iterator[list[Cell]]:
    """Yields indented text, so that no line of a message can look like a new message."""
    indented = textwrap.indent(terminal.plain(text), " " * _LABEL_WIDTH)
    yield [Cell(label.ljust(_LABEL_WIDTH), "bold"), Cell(indented.lstrip(" "), style)]


def details_text(approval: Approval) -> str:
    """As JSON, so that no line break in the details can pass for another approval."""
    return f"details: {json.dumps(approval.details, ensure_ascii=False)}"


def call_text(tool: str, arguments: Mapping[str, Any]) -> str:
    """Formats a call in full, since someone may approve it. JSON keeps each value on one line."""
    return f"{tool}({json.dumps(arguments, ensure_ascii=False) if arguments else ''})"
