"""Reads a Reply from a whole body or from the chunks of a stream."""

from dataclasses import replace

from stepwell.agents.models import wire
from stepwell.agents.models.finish_reasons import Stop, stop_of
from stepwell.agents.models.http import failures
from stepwell.agents.models.http.replay import Origin
from stepwell.agents.models.http.token_counts import read_usage
from stepwell.agents.models.openai_chat.calls import Calls
from stepwell.agents.models.openai_chat.reasoning import Reasoning
from stepwell.agents.models.reply import UNREPORTED, Reply
from stepwell.agents.models.streaming import stream_text
from stepwell.agents.models.wire import Json, as_dict, as_dicts, as_text

_TEXT_FIELDS = {"role", "content"}


class ChatReader:
    def __init__(self, origin: Origin, output_limit: int | None) -> None:
        self._origin = origin
        self._output_limit = output_limit
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._calls = Calls()
        self._old_style_call = Calls()
        self._reasoning = Reasoning()
        self._usage = UNREPORTED
        self._id = self._model = self._finish = self._tier = ""
        self._has_choice = self._ended = False

    def read_document(self, document: Json) -> None:
        if failures.is_error(document, unless_it_has="choices"):
            raise failures.from_document(document)
        self._read(document, is_fragment=False)
        self._ended = True

    def read_event(self, name: str, data: str) -> bool:
        if data.strip() == "[DONE]":
            self._ended = True
            return True
        for document in as_dicts(failures.read_event(name, data)):
            self._read(document, is_fragment=True)
        return False

    def reply(self) -> Reply:
        if not (self._ended or self._finish):
            raise failures.unreadable("the stream ended before the reply was whole")
        if not self._has_choice:
            raise failures.unreadable("the reply has no choices")
        refusal = wire.join(self._refusal)
        finish = "refusal" if refusal else self._finish
        drafts = self._calls.drafts() or self._old_style_call.drafts()
        calls = [draft.finish() for draft in drafts]
        failures.refuse_cut_calls(calls, finish, self._usage, self._output_limit)
        blocks = self._reasoning.blocks()
        if signed := {str(n): d.signatures for n, d in enumerate(drafts) if d.signatures}:
            blocks["calls"] = signed
        return Reply(
            wire.join(self._text) or refusal,
            calls,
            replace(self._usage, tier=self._tier or None),
            finish or None,
            id=self._id or None,
            model=self._model or None,
            native=self._origin.native(blocks),
        )

    def _read(self, document: Json, *, is_fragment: bool) -> None:
        if document.get("error") or "error" in (document.get("object"), document.get("type")):
            raise failures.from_document(document)
        self._id = self._id or as_text(document.get("id"))
        self._model = self._model or as_text(document.get("model"))
        self._tier = as_text(document.get("service_tier")) or self._tier
        choice = _first_choice(as_dicts(document.get("choices")), is_fragment=is_fragment)
        # The last usage wins, since some servers repeat running totals.
        for holder in (choice, document.get("x_groq"), document):
            if isinstance(holder, dict) and (counts := holder.get("usage")):
                self._usage = read_usage(as_dict(counts)) or self._usage
        if choice is not None:
            self._read_choice(choice, is_fragment=is_fragment)

    def _read_choice(self, choice: Json, *, is_fragment: bool) -> None:
        if choice.get("error"):
            raise failures.from_document(choice)
        if choice.get("finish_reason") or choice.get("native_finish_reason"):
            self._read_finish(choice)
        delta, whole = as_dict(choice.get("delta")), as_dict(choice.get("message"))
        # A stream may be one whole message, or may end by repeating what its deltas said.
        message = (delta or ({} if self._has_choice else whole)) if is_fragment else whole or delta
        self._has_choice = self._has_choice or bool(message or self._finish)

        if text := self._text_of(message.get("content"), is_fragment=is_fragment):
            self._text.append(text)
            if is_fragment:
                stream_text(text)
        # Nearly every chunk of a stream has only text.
        if not message.keys() <= _TEXT_FIELDS:
            self._read_other_fields(message, is_fragment=is_fragment)

    def _read_finish(self, choice: Json) -> None:
        finish = as_text(choice.get("finish_reason"))
        # OpenRouter says "stop" for a call that Gemini could not read.
        if stop_of(native := as_text(choice.get("native_finish_reason"))) is Stop.BROKEN_CALL:
            finish = native
        if _weight(finish) > _weight(self._finish):
            self._finish = finish

    def _read_other_fields(self, message: Json, *, is_fragment: bool) -> None:
        if refusal := as_text(message.get("refusal")):
            self._refusal.append(refusal)
        self._reasoning.add_fields(message, is_fragment=is_fragment)
        add = self._calls.add_fragment if is_fragment else self._calls.add_whole
        for entry in as_dicts(message.get("tool_calls")):
            add(entry)
        if old_style := as_dict(message.get("function_call")):
            self._old_style_call.add_fragment(old_style)

    def _text_of(self, content: object, *, is_fragment: bool) -> str:
        """Returns the text of a message's content, and keeps its other parts."""
        if isinstance(content, str):
            return content
        texts = []
        for part in filter(None, content if isinstance(content, list) else [content]):
            if not isinstance(part, dict):
                texts.append(as_text(part))
            elif part.get("type") in ("text", "output_text", None):
                texts.append(as_text(part.get("text")))
            elif part["type"] == "refusal":
                self._refusal.append(as_text(part.get("refusal")))
            else:
                self._reasoning.add_part(part, is_fragment=is_fragment)
        return "".join(texts)


def _first_choice(choices: list[Json], *, is_fragment: bool) -> Json | None:
    for choice in choices:
        if not choice.get("index"):
            return choice
    return choices[0] if choices and not is_fragment else None


def _weight(finish: str) -> int:
    """Ranks a stream's finish reasons: a gateway's closing "stop" must not hide an earlier one."""
    return {Stop.ENDED: 1, Stop.FOR_CALLS: 2}.get(stop_of(finish), 3) if finish else 0
