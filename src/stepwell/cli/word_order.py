"""Lets options stand before a command's name, by moving the names to the front."""

from collections.abc import Iterator, Sequence
from typing import Any

HELP_OPTIONS = ["-h", "--help"]
DEFAULT_COMMAND = "list"


def commands_first(group: Any, words: Sequence[str]) -> list[str]:
    """Moves the command names to the front of `words`.

    The final command then gets every option, so a filter can never be dropped by a parent command.
    """
    commands = getattr(group, "commands", {})
    if not commands:
        return list(words)
    take_a_value = set(_options_with_values(group))
    index = 0
    while index < len(words) and words[index].startswith("-"):
        index += 2 if words[index] in take_a_value else 1
    if index < len(words):
        name, rest = words[index], [*words[:index], *words[index + 1 :]]
        return [name, *commands_first(commands.get(name), rest)]
    if DEFAULT_COMMAND in commands and set(words).isdisjoint(HELP_OPTIONS):
        return [DEFAULT_COMMAND, *words]
    return list(words)


def _options_with_values(command: Any) -> Iterator[str]:
    for parameter in command.params:
        if not getattr(parameter, "is_flag", True):
            yield from parameter.opts
    for below in getattr(command, "commands", {}).values():
        yield from _options_with_values(below)
