"""Converts an MCP tool's result, as the server wrote it, to what the model receives."""

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from stepwell.agents.models.wire import Json, as_dict, as_text
from stepwell.agents.steps.results.files import Files
from stepwell.agents.steps.results.result import ToolResult

_LINK_FIELDS = ("title", "description", "mimeType", "size")
_SHORTEST_WORTH_REPLACING = 200
_ABOVE = "[the text above]"


def read_result(result: Json, redact: Callable[[str], str] = str) -> ToolResult:
    content, data = result.get("content") or [], result.get("structuredContent")
    blocks = _Blocks(content if isinstance(content, list) else [content], redact)
    lines = blocks.lines
    if data is not None and not _is_told(data, blocks.texts):
        lines = [*lines, _written(blocks.without_copies(data))]
    text, is_error = redact("\n".join(lines)), bool(result.get("isError"))
    if is_error:
        text = f"Error: {text or 'the tool failed, and gave no reason'}"
    return ToolResult(text, blocks.files.attached, is_error)


class _Blocks:
    def __init__(self, content: list[Any], redact: Callable[[str], str]) -> None:
        self._redact = redact
        self.files = Files()
        self.texts: list[str] = []
        self._shown_as: dict[str, str] = {}
        self.lines = [self._line(block) for block in content]

    def without_copies(self, data: Any) -> Any:
        """Replaces each long text or file that the blocks already hold."""
        if isinstance(data, dict):
            return {key: self.without_copies(each) for key, each in data.items()}
        if isinstance(data, list):
            return list(map(self.without_copies, data))
        return self._shown_as.get(data, data) if isinstance(data, str) else data

    def _line(self, block: Any) -> str:
        match block:
            case {"type": "text", "text": str(text)} | str(text):
                return self._text(text)
            case {"type": "image" | "audio", "data": str(data)}:
                return self._file(data, block)
            case {"type": "resource", "resource": {"text": str(text), **resource}}:
                return f"[resource {resource.get('uri')}]\n{self._text(text)}"
            case {"type": "resource", "resource": {"blob": str(data), **resource}}:
                return f"[resource {resource.get('uri')}]\n{self._file(data, resource)}"
            case {"type": "resource_link", "uri": uri}:
                about = {name: block[name] for name in _LINK_FIELDS if block.get(name)}
                name = block.get("name") or "link"
                return f"[{name}: {uri}] {_written(about) if about else ''}".strip()
        return _written(block)

    def _text(self, text: str) -> str:
        self.texts.append(text)
        if len(text) >= _SHORTEST_WORTH_REPLACING:
            self._shown_as[text] = _ABOVE
        return text

    def _file(self, data: str, about: dict[Any, Any]) -> str:
        media_type = as_text(about.get("mimeType"))
        if content := _decoded(data):
            with suppress(UnicodeDecodeError):
                content = self._redact(content.decode()).encode()
            shown = self.files.add_bytes(content, media_type)
        else:
            problem = "not valid base64" if content is None else "empty"
            shown = f"[a file of type {media_type or 'unknown'} is {problem}]"
        if data:
            self._shown_as[data] = shown if len(shown) < _SHORTEST_WORTH_REPLACING else _ABOVE
        return shown


def _decoded(data: str) -> bytes | None:
    """Servers also send a data URL, several lines, the alphabet for URLs, or no padding."""
    encoded = "".join(data.rpartition("base64,")[2].split()).rstrip("=")
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), b"-_", validate=True)
    except ValueError:
        return None


def _is_told(data: Any, texts: list[str]) -> bool:
    """Whether the text already holds the structured content, as the specification advises."""
    values = list(map(_value_in, texts))
    if any(_is_same(data, value) for value in values):
        return True
    # Servers wrap a value that is no object, and write a list as a block for each item.
    if as_dict(data).keys() == {"result"}:
        data = data["result"]
    return bool(texts) and any(_is_same(data, each) for each in (texts, values, *texts, *values))


def _is_same(one: Any, other: Any) -> bool:
    """Python takes True for 1, and JSON does not."""
    if one != other:
        return False
    if isinstance(one, dict):
        return all(_is_same(one[key], other[key]) for key in one)
    if isinstance(one, list):
        return all(map(_is_same, one, other))
    return isinstance(one, bool) == isinstance(other, bool)


def _value_in(text: str) -> Any:
    """Returns the JSON value that `text` is, or else the first object in it, or else `text`."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, RecursionError):
        return json.JSONDecoder().raw_decode(text, text.index("{"))[0]
    return text


def _written(value: Any) -> str:
    """Unlike a stored value, this may hold NaN."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
