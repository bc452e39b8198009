"""What the name of one of OpenAI's models says about it, on whichever host it is served."""

import re

# Gateways put a prefix before the name, as in "azure/gpt-5.5" or "openai.gpt-5.5".
_GPT = re.compile(r"(?:^|[/.:])(?:chat)?gpt-(\d)(?:\.(\d+))?")
_O_SERIES = re.compile(r"(?:^|[/.:])o\d(?:-|$)")
_CHAT_ONLY = re.compile(r"gpt-.*(audio|search-(preview|api))")

LEAST_OUTPUT_TOKENS = 16
"""Responses refuses a lower limit."""


def gpt_version(name: str) -> tuple[int, int] | None:
    found = _GPT.search(name)
    return (int(found[1]), int(found[2] or 0)) if found else None


def is_at_least(name: str, major: int, minor: int = 0) -> bool:
    return (gpt_version(name) or (0, 0)) >= (major, minor)


def reasons(name: str) -> bool:
    return is_at_least(name, 5) or bool(_O_SERIES.search(name))


def is_openais(name: str) -> bool:
    return reasons(name) or gpt_version(name) is not None


def is_chat_only(name: str) -> bool:
    return bool(_CHAT_ONLY.match(name))
