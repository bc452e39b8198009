"""The STEPWELL setting: the alias of the database, and the keywords of `App`."""

import inspect
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from stepwell import App

_KEYWORDS = inspect.signature(App).parameters
_FROM_DATABASES = ("url", "embedded")
_KEYS = ["database", *(name for name in _KEYWORDS if name not in _FROM_DATABASES)]


def alias() -> str:
    """The key in DATABASES of the database that holds the jobs."""
    name = _setting().get("database", "default")
    if not isinstance(name, str) or (name != "default" and name not in settings.DATABASES):
        raise ImproperlyConfigured(
            f'STEPWELL["database"] must be a key of DATABASES: {", ".join(settings.DATABASES)}'
        )
    return name


def schema() -> str:
    name: str = _setting().get("schema", _KEYWORDS["schema"].default)
    return name


def app_options() -> dict[str, Any]:
    return {key: value for key, value in _setting().items() if key != "database"}


def _setting() -> Mapping[str, Any]:
    given = getattr(settings, "STEPWELL", {})
    if not isinstance(given, Mapping):
        raise ImproperlyConfigured(f"STEPWELL must be a dict, not {type(given).__name__}")
    for key in given:
        if key not in _KEYS:
            raise ImproperlyConfigured(f'STEPWELL has no key "{key}": {_advice(str(key).lower())}')
    return given


def _advice(key: str) -> str:
    if key in _FROM_DATABASES:
        return 'the database comes from DATABASES, and the key "database" chooses its alias'
    if close := get_close_matches(key, _KEYS, 1):
        return f'did you mean "{close[0]}"?'
    return f"its keys are {', '.join(_KEYS)}"
