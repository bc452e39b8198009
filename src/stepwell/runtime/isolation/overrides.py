"""Copying the overrides of resources from a node to a runner."""

import pickle

from stepwell.runtime.resources.resources import Resources
from stepwell.runtime.resources.source import Override


def in_force(resources: Resources) -> dict[int, Override]:
    """Return the overrides by their resources' positions, which are the same in a runner."""
    latest = enumerate(source.overrides[-1:] for source in resources.sources)
    return {position: found[0] for position, found in latest if found}


def copy(overrides: dict[int, Override]) -> dict[int, bytes | str]:
    """Return a pickle of each value, or else the reason that there is none."""
    copies: dict[int, bytes | str] = {}
    for position, override in overrides.items():
        try:
            copies[position] = pickle.dumps(override.value)
        except Exception as error:
            copies[position] = f"{type(error).__name__}: {error}"
    return copies


def install(resources: Resources, copies: dict[int, bytes | str]) -> None:
    for position, source in enumerate(resources.sources):
        if position in copies:
            source.overrides.append(_restore(source.name, copies[position]))


def _restore(name: str, copied: bytes | str) -> Override:
    if isinstance(copied, bytes):
        try:
            return Override(pickle.loads(copied))
        except Exception as error:
            copied = f"{type(error).__name__}: {error}"
    return Override(
        None,
        f'the override of the resource "{name}" cannot be copied to an isolated job\'s process '
        f"({copied}): give it a value that can be pickled, of a class that a module defines",
    )
