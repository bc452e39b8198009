"""What the setting TASKS means for the app. This module works on Django 5 too."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from django.conf import settings
from django.utils.module_loading import import_string

from stepwell import Queue
from stepwell.django import conf

_BACKEND = "stepwell.django.Backend"


@cache
def declared_queues() -> Any:
    """Return the app's `queues=`: those of STEPWELL, and the QUEUES of this package's backends."""
    own = conf.app_options().get("queues") or {}
    if not isinstance(own, Mapping):
        return own  # The app refuses it.
    ours = [params for params in _aliases() if params.get("BACKEND") == _BACKEND]
    return {name: Queue() for params in ours for name in params.get("QUEUES", ())} | dict(own)


def import_backends() -> None:
    """Importing our backend, or a subclass, gives the app the worker that runs tasks."""
    for params in _aliases():
        with suppress(ImportError):  # Django reports that itself.
            import_string(params.get("BACKEND", ""))


def _aliases() -> list[Mapping[str, Any]]:
    return list(getattr(settings, "TASKS", {}).values())
