"""Gathers the reasoning and signatures of a reply, which a server expects to get back."""

from typing import Any

from stepwell.agents.models import wire

SIGNATURE_FIELDS = ("extra_content", "thought_signature")
_TEXT_FIELDS = ("reasoning", "reasoning_content")
_GROWING_DETAILS = ("text", "summary")


class Reasoning:
    """Keeps only known fields, since strict servers refuse a request that echoes any other."""

    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {}
        self._signatures: wire.Json = {}
        self._details: list[wire.Json] = []
        self._parts: list[wire.Json] = []

    def add_fields(self, message: wire.Json, *, is_fragment: bool) -> None:
        for name in _TEXT_FIELDS:
            if text := wire.as_text(message.get(name)):
                self._texts.setdefault(name, []).append(text)
        for name in SIGNATURE_FIELDS:
            if message.get(name):
                self._signatures = merge(self._signatures, {name: message[name]})
        for detail in wire.as_dicts(message.get("reasoning_details")):
            if is_fragment and (begun := self._detail_continued_by(detail)):
                _extend_detail(begun, detail)
            else:
                self._details.append(detail)

    def add_part(self, part: wire.Json, *, is_fragment: bool) -> None:
        """Keep an entry of `content` that is not text, such as Mistral's thinking."""
        if is_fragment and self._parts and _is_thinking(part) and _is_thinking(self._parts[-1]):
            thoughts = self._parts[-1]["thinking"]
            for thought in wire.as_dicts(part["thinking"]):
                if thoughts and _is_text(thought) and _is_text(thoughts[-1]):
                    thoughts[-1]["text"] += thought["text"]
                else:
                    thoughts.append(thought)
            self._parts[-1] |= {**part, "thinking": thoughts}
        else:
            self._parts.append(part)

    def blocks(self) -> wire.Json:
        fields: wire.Json = {name: wire.join(pieces) for name, pieces in self._texts.items()}
        fields |= self._signatures
        if self._details:
            fields["reasoning_details"] = self._details
        return {name: kept for name, kept in (("fields", fields), ("parts", self._parts)) if kept}

    def _detail_continued_by(self, piece: wire.Json) -> wire.Json | None:
        for detail in reversed(self._details):
            if all(detail.get(key) == piece.get(key) for key in ("index", "type")):
                # Encrypted data comes whole, and a signature closes the text before it.
                closed = (detail.get("data") and piece.get("data")) or (
                    detail.get("signature") and piece.get("text")
                )
                return None if closed else detail
        return None


def merge(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merge(old.get(key), value) for key, value in new.items()}
    return old if old is not None and new in (None, "") else new


def _extend_detail(detail: wire.Json, piece: wire.Json) -> None:
    for key, value in piece.items():
        if key in _GROWING_DETAILS and isinstance(value, str):
            detail[key] = wire.as_text(detail.get(key)) + value
        else:
            detail[key] = merge(detail.get(key), value)


def _is_thinking(part: wire.Json) -> bool:
    return part.get("type") == "thinking" and isinstance(part.get("thinking"), list)


def _is_text(part: object) -> bool:
    return isinstance(wire.as_dict(part).get("text"), str)
