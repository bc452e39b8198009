"""Importing each installed app's `jobs` module, for the workers that it defines."""

import pkgutil
from importlib import import_module

from django.apps import apps
from django.utils.module_loading import module_has_submodule


def import_jobs() -> None:
    for config in apps.get_app_configs():
        if module_has_submodule(config.module, "jobs"):
            _import_all(f"{config.name}.jobs")


def _import_all(name: str) -> None:
    for below in pkgutil.iter_modules(getattr(import_module(name), "__path__", [])):
        is_test = below.name in ("tests", "conftest") or below.name.startswith("test_")
        if not (is_test or below.name.startswith("_")):
            _import_all(f"{name}.{below.name}")
