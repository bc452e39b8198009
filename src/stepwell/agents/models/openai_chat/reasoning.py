"""Gathers the reasoning and signatures of a reply, which a server expects to get back."""

from typing import Any

from stepwell.agents.models import wire

SIGNATURE_FIELDS = ("extra_content", "thought_signature")
_TEXT_FIELDS = ("reasoning", "reasoning_content")
_GROWING_DETAILS = ("text", "summary")


class _Pieces(list[str]):
    """A text that is still growing. Adding to a str would copy it for each token."""


class Reasoning:
    """Keeps only known fields, since strict servers refuse a request that echoes any other."""

    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {}
        self._signatures: wire.Json = {}
        self._details: list[wire.Json] = []
        self._latest_details: dict[str, wire.Json] = {}
        self._parts: list[wire.Json] = []

    def add_fields(self, message: wire.Json, *, is_fragment: bool) -> None:
        for name in _TEXT_FIELDS:
            if text := wire.as_text(message.get(name)):
                self._texts.setdefault(name, []).append(text)
        for name in SIGNATURE_FIELDS:
            if message.get(name):
                self._signatures = merge(self._signatures, {name: message[name]})
        for detail in wire.as_dicts(message.get("reasoning_details")):
            place = f"{detail.get('index')} {detail.get('type')}"
            begun = self._latest_details.get(place)
            if is_fragment and begun and not _is_closed(begun, detail):
                _extend_detail(begun, detail)
            else:
                self._details.append(detail)
                self._latest_details[place] = detail

    def add_part(self, part: wire.Json, *, is_fragment: bool) -> None:
        """Keep an entry of `content` that is not text, such as Mistral's thinking."""
        if is_fragment and self._parts and _is_thinking(part) and _is_thinking(self._parts[-1]):
            thoughts = self._parts[-1]["thinking"]
            for thought in wire.as_dicts(part["thinking"]):
                if thoughts and _is_text(thought) and _is_text(thoughts[-1]):
                    _grow(thoughts[-1], "text", thought["text"])
                else:
                    thoughts.append(thought)
            self._parts[-1] |= {**part, "thinking": thoughts}
        else:
            self._parts.append(part)

    def blocks(self) -> wire.Json:
        fields: wire.Json = {name: wire.join(pieces) for name, pieces in self._texts.items()}
        fields |= self._signatures
        if self._details:
            fields["reasoning_details"] = [_joined(detail) for detail in self._details]
        for part in filter(_is_thinking, self._parts):
            part["thinking"] = [_joined(thought) for thought in part["thinking"]]
        return {name: kept for name, kept in (("fields", fields), ("parts", self._parts)) if kept}


def merge(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merge(old.get(key), value) for key, value in new.items()}
    return old if old is not None and new in (None, "") else new


def _extend_detail(detail: wire.Json, piece: wire.Json) -> None:
    for key, value in piece.items():
        if key in _GROWING_DETAILS and isinstance(value, str):
            _grow(detail, key, value)
        else:
            detail[key] = merge(detail.get(key), value)


def _is_closed(detail: wire.Json, piece: wire.Json) -> bool:
    # Encrypted data comes whole, and a signature closes the text before it.
    return bool(
        (detail.get("data") and piece.get("data"))
        or (detail.get("signature") and piece.get("text"))
    )


def _grow(entry: wire.Json, key: str, text: str) -> None:
    if not isinstance(entry.get(key), _Pieces):
        entry[key] = _Pieces([wire.as_text(entry.get(key))])
    entry[key].append(text)


def _joined(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return entry
    return {key: wire.join(v) if isinstance(v, _Pieces) else v for key, v in entry.items()}


def _is_thinking(part: wire.Json) -> bool:
    return part.get("type") == "thinking" and isinstance(part.get("thinking"), list)


def _is_text(part: object) -> bool:
    return isinstance(wire.as_dict(part).get("text"), str | _Pieces)
