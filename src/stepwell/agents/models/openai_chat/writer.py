"""Writes a transcript as the `messages` of a request."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from stepwell.agents.models.attachment import Attachment
from stepwell.agents.models.http.normalize import SEPARATOR, arranged, user_text
from stepwell.agents.models.message import Message, ToolCall
from stepwell.agents.models.openai_chat.dialect import Dialect
from stepwell.agents.models.request import Request
from stepwell.agents.models.wire import Json, arguments_to_send

FILES_OF_CALL = "From tool call "
FILES_FOLLOW = "(The result is in the files that follow.)"

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3"}
# Gemini's placeholder signature, for a call that another model made and that is therefore unsigned.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


def write_messages(messages: Sequence[Message], request: Request, dialect: Dialect) -> list[Json]:
    written: list[Json] = []
    if request.instructions:
        written.append({"role": "system", "content": request.instructions})
    previous = ""
    for message in _with_files_after_results(arranged(messages, dialect.rules)):
        if message.role == "tool":
            call_id = message.call_id or ""
            written.append({"role": "tool", "tool_call_id": call_id, "content": message.text})
        elif message.role == "assistant":
            written.append(_assistant(message, dialect))
        else:
            _add_user_message(written, message, previous, dialect)
        previous = message.role
    if request.tools:
        _fill_in_reasoning(written, dialect)
    return written


def _with_files_after_results(messages: Iterable[Message]) -> Iterator[Message]:
    # A tool's result can hold only text.
    held: list[Message] = []
    for message in messages:
        if held and message.role != "tool":
            yield from held
            held.clear()
        if message.attachments and message.role == "tool":
            held.append(Message.note(f"{FILES_OF_CALL}{message.call_id}.", message.attachments))
            message = replace(message, text=message.text or FILES_FOLLOW)
        yield message
    yield from held


def _add_user_message(
    written: list[Json], message: Message, previous: str, dialect: Dialect
) -> None:
    content: str | list[Json] = user_text(message)
    if message.attachments:
        content = [*map(_file, message.attachments), *_parts(content)]
    # Many chat templates need roles to alternate, so a note merges with the adjacent user message.
    if previous == "note" or (previous == "user" and message.role == "note"):
        before = written[-1]["content"]
        if isinstance(before, str) and isinstance(content, str):
            written[-1]["content"] = before + SEPARATOR + content
        else:
            written[-1]["content"] = [*_parts(before), *_parts(content)]
        return
    if previous == "tool" and dialect.mistral_rules:
        written.append({"role": "assistant", "content": "OK"})
    written.append({"role": "user", "content": content})


def _parts(content: str | list[Json]) -> list[Json]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _file(file: Attachment) -> Json:
    if file.is_image:
        return {"type": "image_url", "image_url": {"url": file.location}}
    if audio := _AUDIO_FORMATS.get(file.media_type):
        return {"type": "input_audio", "input_audio": {"data": file.data, "format": audio}}
    return {"type": "file", "file": {"filename": file.filename, "file_data": file.location}}


def _assistant(message: Message, dialect: Dialect) -> Json:
    blocks = message.native.blocks if message.native else {}
    written = {"role": "assistant", "content": message.text or None, **blocks.get("fields", {})}
    if parts := blocks.get("parts"):
        written["content"] = [*parts, *_parts(message.text)]
    if message.tool_calls:
        extras = blocks.get("calls", {})
        if dialect.needs_signed_calls and not (extras or "extra_content" in written):
            extras = {"0": _UNSIGNED}
        written["tool_calls"] = [
            _call(call) | extras.get(str(position), {})
            for position, call in enumerate(message.tool_calls)
        ]
    return written


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": arguments_to_send(call)}
    return {"id": call.id, "type": "function", "function": function}


def _fill_in_reasoning(written: list[Json], dialect: Dialect) -> None:
    # With tools, a server that uses `reasoning_content` requires it on every assistant message.
    replies = [reply for reply in written if reply["role"] == "assistant"]
    if dialect.needs_reasoning_content or any("reasoning_content" in reply for reply in replies):
        for reply in replies:
            reply.setdefault("reasoning_content", "")
