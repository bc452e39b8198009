"""Takes the parameters' entries out of a docstring, and leaves all the rest as it was written.

Docstring parsers drop what they do not expect. Here, a line that is not understood stays in the
text, so the model still reads it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

_HEADING = re.compile(
    r"[#*\s]*((keyword|other|optional|required) )?(arg|argument|param|parameter|kwarg|input)s?"
    r"[:*\s]*",
    re.IGNORECASE,
)
_OTHER_HEADING = re.compile(r"#+ .*|\**[A-Z][\w ]*:\**|Examples?:.*|\s*(Return|Yield|Raise)s?:.*")
_UNDERLINE = re.compile(r"\s*(-{3,}|={3,})")
_HEADING_WITH_ENTRY = re.compile(r"^( *)(Args:|Arguments:|Parameters:) +(?=\S)", re.MULTILINE)
# Sphinx and epydoc.
_FIELD = re.compile(
    r"\s*[:@](?P<tag>param|parameter|arg|argument|key|keyword|kwarg|type) +"
    r"(?:(?P<kind>[^:]+) )?(?P<names>\w+) *:(?P<text>.*)"
)
# Google, NumPy and Markdown lists.
_ITEM = re.compile(
    r"\s*(?:[-*] +)?(?:`|\*\*)?(?P<names>\w+(?:, *\w+)*)(?:`|\*\*(?=[ :]))? *(?:\((?P<kind>.*?)\))?"
    r"(?: *(?::|--?(?= ))(?P<text>.*))?"
)
_STARTS_ANEW = re.compile(r"\s*([:@]\w|\*{0,2}\w+( \(.*\))? ?:( |$))")
_PLAIN_TYPE = re.compile(
    r"(\b(str|string|int|integer|float|bool|boolean|list|dict|none|optional|of|or)\b|[][,| ])*",
    re.IGNORECASE,
)


@dataclass(slots=True)
class Entry:
    """What a docstring says of one parameter."""

    lines: list[str] = field(default_factory=list)
    kind: str = ""

    def text(self, is_annotated: bool) -> str:
        """The type is left out if it only repeats the annotation."""
        text = "\n".join(self.lines).strip()
        if not self.kind or (is_annotated and _PLAIN_TYPE.fullmatch(self.kind)):
            return text
        return f"{text} ({self.kind})" if text else self.kind


@dataclass(slots=True)
class _Start:
    """The first line of an entry."""

    names: list[str]
    kind: str
    text: str


def split(
    docstring: str, offered: Collection[str], hidden: Collection[str]
) -> tuple[str, dict[str, Entry]]:
    """Returns the text without the entries of these parameters, and the offered ones' entries."""
    lines = _HEADING_WITH_ENTRY.sub(r"\1\2\n\1    ", docstring).splitlines()
    lines = [line.rstrip() for line in lines]
    starts = _starts(lines, {*offered, *hidden})
    counts = Counter(name for start in starts.values() for name in start.names)
    entries: dict[str, Entry] = defaultdict(Entry)
    kept: list[str] = []
    at = 0
    while at < len(lines):
        if (start := starts.get(at)) is None:
            kept.append(lines[at])
            at += 1
            continue
        end = _end(lines, at, starts, counts, is_hidden=start.names[0] in hidden)
        for name in start.names:
            entries[name].lines += [start.text] if start.text else []
            entries[name].lines += [line.strip() for line in lines[at + 1 : end]]
            entries[name].kind = start.kind or entries[name].kind
        _drop_emptied_heading(kept, lines, at, end)
        at = end
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip()
    return text, {name: entry for name, entry in entries.items() if name in offered}


def _starts(lines: list[str], known: set[str]) -> dict[int, _Start]:
    starts = {}
    section, is_numpy = "opening", False
    for at, line in enumerate(lines):
        is_underlined = bool(line and at + 1 < len(lines) and _UNDERLINE.fullmatch(lines[at + 1]))
        found = _FIELD.fullmatch(line) or (_ITEM.fullmatch(line) if section != "other" else None)
        names = re.split(", *", found["names"]) if found else []
        if found and known.issuperset(names) and (is_numpy or found["text"] is not None):
            kind, text = found["kind"] or "", (found["text"] or "").strip()
            is_type = found["tag"] == "type" if found.re is _FIELD else is_numpy and not kind
            starts[at] = _Start(names, text, "") if is_type else _Start(names, kind, text)
        elif _HEADING.fullmatch(line):
            section, is_numpy = "parameters", is_underlined
        elif is_underlined or _OTHER_HEADING.fullmatch(line):
            section, is_numpy = "other", False
    return starts


def _end(
    lines: list[str], first: int, starts: dict[int, _Start], counts: Counter[str], is_hidden: bool
) -> int:
    """Returns the position after the last line of the entry that starts at `first`."""
    end = first + 1
    for at in range(end, len(lines)):
        if not (line := lines[at]):
            continue
        if _indent(line) > _indent(lines[first]):
            # A name that has another entry is here a key of this parameter's value.
            if at in starts and (counts[starts[at].names[0]] == 1 or _FIELD.fullmatch(line)):
                break
        elif (
            at > end
            or at in starts
            or _indent(line) < _indent(lines[first])
            or _is_heading(lines, at)
            or _STARTS_ANEW.match(line)
            or (
                is_hidden and line.lstrip()[0].isupper() and not _is_bare(starts[first], at - first)
            )
        ):
            break
        end = at + 1
    return end


def _is_bare(start: _Start, lines_so_far: int) -> bool:
    return lines_so_far == 1 and not start.text


def _drop_emptied_heading(kept: list[str], lines: list[str], first: int, end: int) -> None:
    """Removes a heading that ends `kept`, unless lines of its section follow that will be kept."""
    goes_on = end < len(lines) and lines[end] and _indent(lines[end]) >= _indent(lines[first])
    if goes_on and not _is_heading(lines, end):
        return
    at = len(kept) - 1
    while at >= 0 and (not kept[at] or _UNDERLINE.fullmatch(kept[at])):
        at -= 1
    if at >= 0 and _HEADING.fullmatch(kept[at]):
        del kept[at:]


def _is_heading(lines: list[str], at: int) -> bool:
    following = lines[at + 1] if at + 1 < len(lines) else ""
    return bool(_OTHER_HEADING.fullmatch(lines[at]) or _UNDERLINE.fullmatch(following))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
