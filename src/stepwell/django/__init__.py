"""Stepwell in a Django project. Add "stepwell.django" to INSTALLED_APPS, and import `app`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepwell.django.project import app
    from stepwell.django.task_backend.backend import Backend as Backend
    from stepwell.django.task_backend.running import TaskContext as TaskContext

__all__ = ["app"]  # `Backend` and `TaskContext` are public too, but need Django 6.

# Each of these reads Django's settings, which may not be loaded yet when this package is.
_HOMES = {
    "app": "project",
    "Backend": "task_backend.backend",
    "TaskContext": "task_backend.running",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
