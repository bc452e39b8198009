"""The patterns by which PostgreSQL finds words whatever their case.

Its own case rules depend on the database's locale, and in the locale C they cover only ASCII. So a
pattern lists every form of each letter.
"""

import re
from collections import defaultdict
from functools import cache

from stepwell.errors import InvalidInput

_LONGEST = 200
_MOST_WORDS = 16
_LAST_CASED = 0x1E943
# A quote that is not one of a pair around whole words is a character like any other.
_TERM = re.compile(r'["“]\s*([^"”\s][^"”]*)["”](?!\S)|(\S+)')


def patterns(search: str | None) -> list[str]:
    """Return a regular expression for each word, and one for each phrase in quotes."""
    if search is None:
        return []
    if not isinstance(search, str) or len(search) > _LONGEST:
        raise InvalidInput(f"search must be text of up to {_LONGEST} characters")
    if len(set(search.split())) > _MOST_WORDS:
        raise InvalidInput(f"search must have at most {_MOST_WORDS} words")
    terms = {tuple(_folded(phrase or word).split()) for phrase, word in _TERM.findall(search)}
    return [r"\s+".join(map(_pattern, term)) for term in sorted(terms)]


def _folded(text: str) -> str:
    return text.replace("İ", "i").casefold()


def _pattern(word: str) -> str:
    if re.search("[\0\ud800-\udfff]", word):
        raise InvalidInput("search must have no NUL and no half of a surrogate pair")
    # Some letters fold to several, as "ß" does to "ss".
    several = sorted((fold for fold in _forms() if len(fold) > 1), key=len, reverse=True)
    return "".join(map(_any_form, re.findall("|".join([*several, "."]), word)))


def _any_form(fold: str) -> str:
    letters = _forms().get(fold, "")
    if len(fold) == 1:
        return _one_of(fold + letters)
    return f"(?:{''.join(map(_any_form, fold))}|{_one_of(letters)})"


def _one_of(letters: str) -> str:
    return "[" + "".join(f"\\U{ord(letter):08x}" for letter in letters) + "]"


@cache
def _forms() -> dict[str, str]:
    """The letters that fold to each text."""
    forms: dict[str, str] = defaultdict(str)
    for letter in map(chr, range(_LAST_CASED + 1)):
        if (fold := _folded(letter)) != letter:
            forms[fold] += letter
    return dict(forms)
