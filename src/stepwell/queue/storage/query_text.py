"""A query's text without its values, which can be passwords or users' data."""

import re

LONGEST = 400

_LETTER = r"[A-Za-z_\x80-\U0010ffff]"
# The server cuts a long query anywhere, so each token may lack its end.
_TOKEN = re.compile(
    rf"""
      (?P<comment> --[^\n\r]* | /\*.*?(?:\*/|\Z) )
    | (?P<string> '(?:[^']|'')*'? )
    | (?P<dollars> (?P<tag>\$(?:{_LETTER}(?:{_LETTER}|\d)*)?\$).*?(?:(?P=tag)|\Z) )
    | (?P<name> "[^"]*"? | \$\d+ | {_LETTER}(?:{_LETTER}|[\d$])* )
    | (?P<number> \d[\w.]* )
    | .
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
# A setting's value needs no quotes.
_SETTING = re.compile(r"((?:^|;) ?(?:set|alter\b[^;]*?\bset)\b[^;]*?(?:=|\bto\b)).*", re.I)


def without_values(query: str) -> str:
    """Puts ? for each string and number, drops comments, and cuts what is long."""
    kept = []
    for token in _TOKEN.finditer(query):
        kind, text = token.lastgroup, token[0]
        kept.append(" " if kind == "comment" else text if kind in (None, "name") else "?")
        # Where these end depends on a setting or on nesting, so nothing after them can be trusted.
        if (kind == "string" and "\\" in text) or (kind == "comment" and "/*" in text[2:]):
            kept.append("…")
            break
    shape = _SETTING.sub(r"\1 ?", " ".join("".join(kept).split())[: LONGEST + 1])
    return shape if len(shape) <= LONGEST else f"{shape[:LONGEST]}…"
