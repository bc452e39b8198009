"""How the templates write amounts, times and stored values."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from markupsafe import Markup

from stepwell.queue.json_text import clean
from stepwell.runtime.wording import counted, relative, rough
from stepwell.web import values

NOTHING = "\N{EN DASH}"
_LONGEST_TEXT = 20_000

# Control characters, overrides of the writing direction and invisible characters could disguise
# text. conversation.js has the same list, for a reply that is still streaming.
_DECEPTIVE = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff"
    r"\U000e0000-\U000e007f]"
)


def finalize(value: object) -> object:
    """Escapes deceptive characters, and shows None as a dash, in all that a template prints."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return _DECEPTIVE.sub(_spell_out, value)
    return NOTHING if value is None else value


def _spell_out(found: re.Match[str]) -> str:
    """Escapes a character as JSON does, so that printed JSON keeps its meaning."""
    return "\\u" + found[0].encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")


def number(value: float | None) -> str:
    if value is None:
        return NOTHING
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def compact(value: float | None) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value is not None and value >= max(size, 10_000):
            return f"{number(value / size)}{suffix}"
    return number(value)


def size(count: float | None) -> str:
    if count is None:
        return NOTHING
    units = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3))
    unit, each = next((pair for pair in units if count >= pair[1]), ("B", 1))
    return f"{number(count / each)} {unit}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    if seconds < 1:
        return f"{number(round(max(seconds, 0) * 1000, 1))} ms"
    return f"{number(round(seconds, 1))} s" if seconds < 120 else rough(seconds)


def dollars(amount: Decimal | None) -> str:
    return NOTHING if amount is None else f"${amount:,.{2 if amount >= 1 else 4}f}"


def when(moment: datetime | None) -> str:
    if moment is None:
        return NOTHING
    said = "now" if abs((moment - datetime.now(UTC)).total_seconds()) < 1 else relative(moment)
    exact = f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    return Markup('<time title="{}">{}</time>').format(exact, said)


def field_time(moment: datetime | None) -> str:
    """The value of a datetime-local field, which is left blank by a time that names its zone."""
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-3] if moment else ""


def cut(text: str) -> str:
    return clean(text, _LONGEST_TEXT)


def json(value: object, indent: int | None = 2) -> str:
    try:
        text = values.dumps(value, ensure_ascii=False)
        # `json` indents in pure Python, which is too slow for long texts.
        if indent and len(text) < _LONGEST_TEXT:
            return values.dumps(value, ensure_ascii=False, indent=indent)
    except RecursionError:
        return "(too deeply nested to show)"
    return text


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (number, compact, size, duration, dollars, when, field_time, cut, json, counted)
}
