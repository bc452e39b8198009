"""Noticing that Python files under the current folder have changed."""

import os
from collections.abc import AsyncIterator
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from watchfiles import Change, awatch


async def edits() -> AsyncIterator[list[str]]:
    """Yields the names of the changed files after each burst of changes."""
    async for changes in awatch(".", watch_filter=_is_source, ignore_permission_denied=True):
        paths = sorted({path for _, path in changes})
        for path in paths:
            # Python takes cached bytecode for fresh after a same-size edit within one second.
            with suppress(OSError):
                Path(cache_from_source(path)).unlink()
        yield [os.path.relpath(path) for path in paths]


def _is_source(change: Change, path: str) -> bool:
    parts = Path(os.path.relpath(path)).parts
    is_foreign = any(part[0] == "." or part in ("site-packages", "node_modules") for part in parts)
    return path.endswith(".py") and not is_foreign
