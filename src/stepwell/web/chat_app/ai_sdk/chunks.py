"""The chunks that take a client from the parts that it has to those of the message."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stepwell.web.chat_app.ai_sdk.parts import Part

Chunk = dict[str, Any]

RESUME: Chunk = {"type": "data-resume", "data": None, "transient": True}
"""Asks the page to close this stream and resume."""

# The error with which ai 6 refuses a chunk quotes that chunk.
_FOR_AI_6 = "the reply began again: with ai 6, handle data-resume, or serve with reset_step=False"


class ChunkWriter:
    def __init__(self, *, reset_step: bool) -> None:
        """Without `reset_step`, text cannot be taken back, so it is sent only once it is stored."""
        self._streams_text = reset_step
        self._sent: dict[str, Part] = {}
        self._is_in_step = False
        self._waiting = ""
        self.needs_history = False
        """Whether the client's copy differs from the history in a way that no chunk can mend."""

    def continue_from(self, held: Sequence[Part], parts: Mapping[str, Part]) -> None:
        """Take `held`, the parts of the client's own copy, as sent. They decide nothing else."""
        calls = {str(part.get("toolCallId")): part for part in held}
        keys = list(parts)
        last = max((at for at, key in enumerate(keys) if key in calls), default=None)
        if last is None:
            return
        for key in keys[: last + 1]:
            # An operator may have edited the input since the client got it.
            own = {name: calls[key].get(name) for name in ("state", "input") if key in calls}
            self._sent[key] = parts[key] | own
        # A request that is sent again finds the client with some of what came after its last call.
        later = list(held[held.index(calls[keys[last]]) + 1 :])
        for key in keys[last + 1 :]:
            kind = parts[key]["type"]
            if (part := next((it for it in later if it.get("type") == kind), None)) is not None:
                later.remove(part)
                self._sent[key] = parts[key] if kind != "text" else _held_text(part)

    def chunks(self, parts: Mapping[str, Part]) -> Iterator[Chunk]:
        yield from self._take_back(parts)
        for key, part in parts.items():
            if (before := self._sent.get(key)) is part:
                continue
            if part.get("state") == "streaming" and not self._streams_text:
                continue
            if part["type"] == "step-start":
                yield from self._step() if before is None else ()
            elif part["type"] == "text":
                yield from _text(key, before, part)
            elif "toolCallId" in part:
                self.needs_history |= _is_new_refusal(before, part)
                yield from _tool(before, part)
            elif before is None:
                yield part
            self._sent[key] = part

    def waiting(self, notice: str) -> Iterator[Chunk]:
        """A client merges metadata, so a field can be emptied but not removed."""
        if notice != self._waiting:
            self._waiting, self.needs_history = notice, True
            metadata = {"state": "waiting" if notice else None, "notice": notice or None}
            yield {"type": "message-metadata", "messageMetadata": metadata}

    def end_step(self) -> Iterator[Chunk]:
        if self._is_in_step:
            self._is_in_step = False
            yield {"type": "finish-step"}

    def _step(self) -> Iterator[Chunk]:
        yield from self.end_step()
        self._is_in_step = True
        yield {"type": "start-step"}

    def _take_back(self, parts: Mapping[str, Part]) -> Iterator[Chunk]:
        texts = ((key, part) for key, part in self._sent.items() if part["type"] == "text")
        if not any(_is_stale(part, parts.get(key)) for key, part in texts):
            return
        while self._sent and next(reversed(self._sent.values()))["type"] != "step-start":
            self._sent.popitem()
        # ai 6 refuses the second chunk. The first lets its page reconnect before it gets that far.
        yield RESUME
        yield {"type": "reset-step", "note": _FOR_AI_6}


def _held_text(part: Part) -> Part:
    """A stream cannot add to a part that an earlier stream began, so that is as good as done."""
    return {"type": "text", "text": str(part.get("text")), "state": "done"}


def _is_stale(sent: Part, part: Part | None) -> bool:
    if part is None or sent["state"] == "done":
        return sent != part
    return not part["text"].startswith(sent["text"])


def _text(key: str, before: Part | None, part: Part) -> Iterator[Chunk]:
    if before is None:
        yield {"type": "text-start", "id": key}
    if more := part["text"][len(before["text"]) if before else 0 :]:
        yield {"type": "text-delta", "id": key, "delta": more}
    if part["state"] == "done" and part != before:
        yield {"type": "text-end", "id": key}


def _is_new_refusal(before: Part | None, part: Part) -> bool:
    return part["state"] == "output-denied" and "approval" not in (before or ())


def _tool(before: Part | None, part: Part) -> Iterator[Chunk]:
    call, state = {"toolCallId": part["toolCallId"]}, part["state"]
    fields = {name: part[name] for name in ("input", "providerExecuted")}
    if before is None or any(before[name] != value for name, value in fields.items()):
        tool = part["type"].removeprefix("tool-")
        yield {"type": "tool-input-available", **call, "toolName": tool, **fields}
    elif before["state"] == state:
        return
    # ai 6 has no chunk for a decision, so a call that was approved is sent as one that runs.
    if state == "approval-requested" or _is_new_refusal(before, part):
        yield {"type": "tool-approval-request", **call, "approvalId": part["approval"]["id"]}
    if state == "output-available":
        yield {"type": "tool-output-available", **call, "output": part["output"]}
    elif state == "output-error":
        yield {"type": "tool-output-error", **call, "errorText": part["errorText"]}
    elif state == "output-denied":
        yield {"type": "tool-output-denied", **call}
