"""Copying the overrides of resources and models from a node to a runner."""

import pickle
from collections.abc import Iterator

from stepwell.runtime.resources.resources import Resources
from stepwell.runtime.resources.source import Override


def in_force(resources: Resources) -> dict[str, Override]:
    return {key: latest for key, _, stack in _stacks(resources) for latest in stack[-1:]}


def copy(overrides: dict[str, Override]) -> dict[str, bytes | str]:
    """Return a pickle of each value, or else the reason that there is none."""
    copies: dict[str, bytes | str] = {}
    for key, override in overrides.items():
        try:
            copies[key] = pickle.dumps(override.value)
        except Exception as error:
            copies[key] = f"{type(error).__name__}: {error}"
    return copies


def install(resources: Resources, copies: dict[str, bytes | str]) -> None:
    for key, name, stack in _stacks(resources):
        if key in copies:
            stack.append(_restore(name, copies[key]))


def _stacks(resources: Resources) -> Iterator[tuple[str, str, list[Override]]]:
    """Yield each list of overrides, with a key that is the same in a runner, and its subject."""
    for position, source in enumerate(resources.sources):
        yield str(position), f'the resource "{source.name}"', source.overrides
    for name, stack in resources.other_overrides.copy().items():
        yield name, name, stack


def _restore(name: str, copied: bytes | str) -> Override:
    if isinstance(copied, bytes):
        try:
            return Override(pickle.loads(copied))
        except Exception as error:
            copied = f"{type(error).__name__}: {error}"
    return Override(
        None,
        f"the override of {name} cannot be copied to an isolated job's process "
        f"({copied}): give it a value that can be pickled, of a class that a module defines",
    )
