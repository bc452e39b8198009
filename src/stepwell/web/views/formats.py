"""How the templates write amounts, times and stored values."""

from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from markupsafe import Markup

from stepwell.display import as_json, cut, spell_out
from stepwell.runtime.wording import counted, relative, rough
from stepwell.web import values

NOTHING = "\N{EN DASH}"


def finalize(value: object) -> object:
    """Escapes deceptive characters, and shows None as a dash, in all that a template prints."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return spell_out(value)
    return NOTHING if value is None else value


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
    """To the cent, or to a hundredth of one for less than a dollar that is not whole cents."""
    if amount is None:
        return NOTHING
    return f"${amount:,.{2 if amount >= 1 or amount == round(amount, 2) else 4}f}"


def exact_dollars(amount: Decimal) -> str:
    """For an amount that someone chose, which must not be rounded."""
    whole, _, fraction = f"{amount:,f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def when(moment: datetime | None) -> str:
    if moment is None:
        return NOTHING
    said = "now" if abs((moment - datetime.now(UTC)).total_seconds()) < 1 else relative(moment)
    exact = f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    return Markup('<time title="{}">{}</time>').format(exact, said)


def field_time(moment: datetime | None) -> str:
    """The value of a datetime-local field, which is left blank by a time that names its zone."""
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-3] if moment else ""


def json(value: object, indent: int | None = 2) -> str:
    return as_json(value, indent, values.plain)


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (
        number,
        compact,
        size,
        duration,
        dollars,
        exact_dollars,
        when,
        field_time,
        cut,
        json,
        counted,
    )
}
