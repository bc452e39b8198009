"""Normalizes any transcript so that a provider accepts it.

How a message is rewritten depends only on the messages before it, so the request for a longer
transcript begins with the request for a shorter one. Prompt caches and signatures both rely on
that.
"""

import hashlib
import html
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from stepwell.agents.models import wire
from stepwell.agents.models.attachment import Attachment
from stepwell.agents.models.message import Message, ToolCall
from stepwell.agents.models.model import ModelError

NOTE_OPENING, NOTE_CLOSING, SEPARATOR = "<note>\n", "\n</note>", "\n\n"
NOTHING = "(empty)"

_GO_ON = Message.note("Continue.")
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


@dataclass(frozen=True, slots=True)
class Rules:
    """What one server requires of a transcript, beyond what all servers require."""

    takes: Callable[[Attachment], bool]
    call_id: re.Pattern[str] | None = None
    """If given, each call's id must match this pattern and be unique in the whole transcript."""
    answers_only: bool = False
    """Each assistant message, including the requested reply, must follow another role's message."""


def arranged(messages: Sequence[Message], rules: Rules) -> Iterator[Message]:
    said = _with_notes_after_results(_with_content(messages, rules))
    valid = _with_valid_calls(said, rules.call_id)
    return _with_prompts(valid) if rules.answers_only else valid


def well_formed(
    messages: Sequence[Message],
    *,
    takes: Callable[[Attachment], bool],
    call_id: re.Pattern[str] | None = None,
) -> list[Message]:
    """Rewrites a transcript as the built-in models do, so that a strict provider accepts it.

    Text files become text, and a file that `takes` rejects is left out, or raises ModelError if the
    user has just sent it. With `call_id`, each call gets an id that is unique and matches it.
    """
    return [_sendable(each) for each in arranged(messages, Rules(takes, call_id, True))]


def _sendable(message: Message) -> Message:
    if message.text.isascii() and not message.tool_calls:
        return message
    calls = [
        replace(call, raw_arguments=call.raw_arguments and wire.arguments_to_send(call))
        for call in message.tool_calls
    ]
    return replace(message, text=wire.without_lone_surrogates(message.text), tool_calls=calls)


def user_text(message: Message) -> str:
    """Wraps a note as user text, since many chat templates take a system message only first."""
    if message.role == "note" and message.text:
        return f"{NOTE_OPENING}{message.text}{NOTE_CLOSING}"
    return message.text


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def as_text(file: Attachment) -> str | None:
    """Returns a text file as the model is shown it, or None for any other file."""
    return None if (text := file.text) is None else in_file_tags(file, f"\n{text}\n")


def in_file_tags(file: Attachment, text: str) -> str:
    return f'<file name="{html.escape(file.name or file.media_type)}">{text}</file>'


def _with_content(messages: Sequence[Message], rules: Rules) -> Iterator[Message]:
    newest = next((m for m in reversed(messages) if m.role != "note"), None)
    for message in messages:
        if message.attachments:
            must_show = message is newest and message.role == "user"
            message = _with_readable_files(message, rules, must_show)
        if message.tool_calls or message.attachments or not is_blank(message.text):
            yield message
        elif message.role == "user":
            yield replace(message, text=NOTHING)
        elif message.role == "tool":
            yield message


def _with_readable_files(message: Message, rules: Rules, must_show: bool) -> Message:
    texts, kept = [message.text], []
    for file in message.attachments:
        if (text := as_text(file)) is not None:
            texts.append(text)
        elif rules.takes(file):
            kept.append(file)
        elif must_show:
            raise ModelError(
                f"this model's format takes no {file.media_type}{' by URL' if file.url else ''}",
                code="unsupported_attachment",
                sent=False,
            )
        else:
            # Raising for these files too would let one file block the conversation for good.
            texts.append(in_file_tags(file, "This file cannot be shown to you."))
    return replace(message, text=SEPARATOR.join(filter(None, texts)), attachments=kept)


def _with_notes_after_results(messages: Iterable[Message]) -> Iterator[Message]:
    # Nothing may stand between a call and its result.
    held: list[Message] = []
    for message in messages:
        if message.role == "note":
            held.append(message)
            continue
        if held and message.role != "tool":
            yield from held
            held.clear()
        yield message
    yield from held


def _with_valid_calls(
    messages: Iterable[Message], form: re.Pattern[str] | None
) -> Iterator[Message]:
    used: set[str] = set()
    renamed: list[tuple[str, str]] = []
    for position, message in enumerate(messages):
        if message.tool_calls:
            if form is None:
                used.clear()
            calls = tuple(_valid(call, form, used, position) for call in message.tool_calls)
            renamed = [(a.id, b.id) for a, b in zip(message.tool_calls, calls, strict=True)]
            if calls != message.tool_calls:
                message = replace(message, tool_calls=calls)
        elif message.role == "tool":
            # Calls that share an id are answered in their order.
            pair = next((ids for ids in renamed if ids[0] == (message.call_id or "")), None)
            if pair:
                renamed.remove(pair)
                if pair[1] != message.call_id:
                    message = replace(message, call_id=pair[1])
        yield message


def _valid(call: ToolCall, form: re.Pattern[str] | None, used: set[str], position: int) -> ToolCall:
    call_id = call.id
    while not call_id or call_id in used or (form and not form.fullmatch(call_id)):
        # Nine letters or digits is the one shape that every provider accepts.
        call_id = hashlib.sha256(f"{position}{call_id}".encode(errors="replace")).hexdigest()[:9]
    used.add(call_id)
    if call_id == call.id and _NAME.fullmatch(call.name):
        return call
    # A model can invent a tool name that its own provider refuses in a later request.
    return replace(call, id=call_id, name=_NOT_IN_A_NAME.sub("_", call.name)[:64] or "unnamed")


def _with_prompts(messages: Iterable[Message]) -> Iterator[Message]:
    previous = "assistant"
    for message in messages:
        if previous == message.role == "assistant":
            yield _GO_ON
        previous = message.role
        yield message
    if previous == "assistant":
        yield _GO_ON
