"""One adapter for each system, behind the interfaces in `contract`."""

from importlib import import_module
from typing import Any


def adapter(system: str, role: str) -> Any:
    # Imported by name, because no environment has all of the systems.
    return getattr(import_module(f"benchmarks.systems.{system.replace('-', '_')}"), role)
